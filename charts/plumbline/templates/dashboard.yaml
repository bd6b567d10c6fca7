{{- /* An upgrade with --reuse-values from a chart that had no dashboard has no such key. */ -}}
{{- with .Values.dashboard }}
{{- if .enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $.Release.Name }}-dashboard
  namespace: {{ .namespace | default $.Release.Namespace }}
  labels:
    {{- toYaml (merge (dict) .labels (dict "app.kubernetes.io/name" $.Chart.Name "app.kubernetes.io/instance" $.Release.Name)) | nindent 4 }}
  {{- with .annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  plumbline.json: |
    {{- $.Files.Get "dashboard.json" | nindent 4 }}
{{- end }}
{{- end }}
