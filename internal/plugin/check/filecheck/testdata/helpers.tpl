{{- define "pool" -}} # want NotChecked
apiVersion: karpenter.sh/v1
kind: NodePool
{{- end }}
