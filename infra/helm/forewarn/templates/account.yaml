apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "forewarn.name" . }}
  labels: {{- include "forewarn.labels" (list . "") | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
automountServiceAccountToken: false
