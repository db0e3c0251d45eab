apiVersion: v1
kind: Service
metadata:
  name: {{ include "forewarn.name" . }}
  labels: {{- include "forewarn.labels" (list . "gateway") | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "forewarn.selector" (list . "gateway") | nindent 4 }}
  ports:
    - {name: http, port: 8470, targetPort: http}
    - {name: otlp-grpc, port: 4317, targetPort: otlp-grpc}
