{{- if not (or .Values.bundles.url .Values.bundles.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "forewarn.claim" . }}
  labels: {{- include "forewarn.labels" (list . "") | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteMany]
  {{- with .Values.bundles.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.bundles.size }}}
{{- end }}
