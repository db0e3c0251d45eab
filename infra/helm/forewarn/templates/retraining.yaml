{{- $own := .Values.retraining }}
{{- range $fleet := $own.fleets }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- /* At most 52 characters, and fewer kinds of them than a fleet's name may have. */}}
  {{- $word := regexReplaceAll "[^a-z0-9]" (lower $fleet) "" | trunc 12 }}
  name: {{ include "forewarn.name" $ }}-{{ $word }}-{{ sha256sum $fleet | trunc 6 }}
  labels: {{- include "forewarn.labels" (list $ "retraining") | nindent 4 }}
spec:
  schedule: {{ quote $own.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A refusal, such as too few outcomes, would only come again.
      backoffLimit: 0
      activeDeadlineSeconds: {{ int $own.deadlineSeconds }}
      template:
        metadata:
          labels: {{- include "forewarn.labels" (list $ "retraining") | nindent 12 }}
        spec:
          {{- include "forewarn.pod" (list $ $own) | nindent 10 }}
          restartPolicy: Never
          containers:
            - name: retrain
              args: {{ concat (list "retrain" (printf "--fleet=%s" $fleet) "--json") $own.args | toJson }}
              {{- include "forewarn.container" $ | nindent 14 }}
                {{- include "forewarn.clickhouse" $ | nindent 16 }}
              resources: {{ toJson $own.resources }}
              volumeMounts: {{- include "forewarn.mounts" (list $ false) | nindent 16 }}
          volumes: {{- include "forewarn.volumes" $ | nindent 12 }}
{{- end }}
