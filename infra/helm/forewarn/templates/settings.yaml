{{- range $name, $webhook := .Values.settings.webhooks }}
{{- if $webhook.secret }}
{{- fail (printf "the webhook %s would put its secret into a ConfigMap: use secret_env" $name) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "forewarn.name" . }}
  labels: {{- include "forewarn.labels" (list . "") | nindent 4 }}
data:
  forewarn.toml: |
    {{- toToml .Values.settings | nindent 4 }}
