{{- with .Values.autoscaling }}
{{- if .enabled }}
{{- $name := printf "%s-worker" (include "forewarn.name" $) }}
{{- $most := min .maxReplicas $.Values.settings.partitions }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ $name }}
  labels: {{- include "forewarn.labels" (list $ "worker") | nindent 4 }}
spec:
  scaleTargetRef: {name: {{ $name }}}
  minReplicaCount: {{ min .minReplicas $most }}
  maxReplicaCount: {{ $most }}
  # Each change makes workers rebuild the partitions that move, and the lag of that must not cause the next.
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        scaleUp: {stabilizationWindowSeconds: 120}
        scaleDown:
          stabilizationWindowSeconds: 900
          policies: [{type: Pods, value: 1, periodSeconds: 600}]
  triggers:
    - type: kafka
      metadata:
        bootstrapServers: {{ required "autoscaling needs bootstrapServers" .bootstrapServers | quote }}
        consumerGroup: "{{ $.Values.settings.topic_prefix }}.worker"
        topic: "{{ $.Values.settings.topic_prefix }}.steps"
        lagThreshold: {{ int .lagPerWorker | quote }}
        offsetResetPolicy: earliest
      {{- if .secret }}
      authenticationRef: {name: {{ $name }}}
---
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: {{ $name }}
  labels: {{- include "forewarn.labels" (list $ "worker") | nindent 4 }}
spec:
  secretTargetRef:
    {{- range .secretKeys }}
    - {parameter: {{ . }}, name: {{ quote $.Values.autoscaling.secret }}, key: {{ . }}}
    {{- end }}
      {{- end }}
{{- end }}
{{- end }}
