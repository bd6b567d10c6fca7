{{- if .Values.alerts.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}-alerts
  namespace: {{ .Release.Namespace }}
  labels:
    {{- toYaml (merge (dict) .Values.alerts.labels (dict "app.kubernetes.io/name" .Chart.Name "app.kubernetes.io/instance" .Release.Name)) | nindent 4 }}
spec:
  groups:
    - name: plumbline
      {{- $rules := list }}
      {{- range $key, $rule := .Files.Get "alerts.yaml" | fromYaml }}
        {{- /* An upgrade with --reuse-values has no key for an alert that is new. */}}
        {{- $chosen := get $.Values.alerts $key | default (dict) }}
        {{- if $chosen.enabled }}
          {{- $rules = append $rules (merge (dict "for" $chosen.for "labels" (dict "severity" $chosen.severity)) $rule) }}
        {{- end }}
      {{- end }}
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
