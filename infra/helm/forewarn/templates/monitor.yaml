{{- with .Values.podMonitor }}
{{- if .enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "forewarn.name" $ }}
  labels:
    {{- include "forewarn.labels" (list $ "") | nindent 4 }}
    {{- with .labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The alert rules expect the job `forewarn`.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "forewarn.selector" (list $ "") | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      scheme: {{ ternary "http" "https" (empty $.Values.secrets.tls) }}
      {{- with .tlsConfig }}
      tlsConfig: {{ toJson . }}
      {{- end }}
      authorization:
        credentials: {name: {{ quote .secret }}, key: token}
{{- end }}
{{- end }}
