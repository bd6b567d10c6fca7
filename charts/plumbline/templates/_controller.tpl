{{/*
A parent chart cannot compute a value for its dependency, but it can replace one of its named templates. The official
Deployment includes this one just before it lists the variables, so ours are added here, after the user's own. Being in
the pod template, unlike a ConfigMap, a changed gate restarts the controller. test/suites/install fails if that order
changes. Values are the dependency's here: .Values is the key "karpenter".
*/}}
{{- define "karpenter.controller.image" -}}
{{- $gates := list -}}
{{- range $name, $enabled := .Values.plumbline.featureGates -}}
  {{- $gates = append $gates (printf "%s=%t" (title $name) $enabled) -}}
{{- end -}}
{{- $ours := list (dict "name" "PLUMBLINE_FEATURE_GATES" "value" (join "," $gates)) -}}
{{- if not (kindIs "invalid" .Values.plumbline.launchTemplateBudget) -}}
  {{- $ours = append $ours (dict "name" "PLUMBLINE_LAUNCH_TEMPLATE_BUDGET" "value" (toString .Values.plumbline.launchTemplateBudget)) -}}
{{- end -}}
{{- range .Values.controller.env -}}
  {{- if has .name (list "PLUMBLINE_FEATURE_GATES" "PLUMBLINE_LAUNCH_TEMPLATE_BUDGET") -}}
    {{- fail (printf "karpenter.controller.env sets %s: use karpenter.plumbline instead" .name) -}}
  {{- end -}}
{{- end -}}
{{- $_ := set .Values.controller "env" (concat (.Values.controller.env | default list) $ours) -}}
{{- with .Values.controller.image -}}
{{ required "Set karpenter.controller.image.repository to where `make push` put the image" .repository }}:
{{- required "Set karpenter.controller.image.tag to the one that `make push` printed" .tag }}
{{- with .digest }}@{{ . }}{{ end -}}
{{- end -}}
{{- end -}}
