{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.secrets.tls) }}
{{- range $role, $own := .Values.roles }}
{{- $name := printf "%s-%s" (include "forewarn.name" $) $role }}
{{- $isGateway := eq $role "gateway" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "forewarn.labels" (list $ $role) | nindent 4 }}
spec:
  {{- if not (and (eq $role "worker") $.Values.autoscaling.enabled) }}
  replicas: {{ $own.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "forewarn.selector" (list $ $role) | nindent 6 }}
  template:
    metadata:
      labels: {{- include "forewarn.labels" (list $ $role) | nindent 8 }}
      annotations:
        checksum/settings: {{ omit $.Values.settings "fleets" "webhooks" | toJson | sha256sum | quote }}
    spec:
      {{- include "forewarn.pod" (list $ $own) | nindent 6 }}
      # A role drains within 45 s.
      terminationGracePeriodSeconds: 60
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "forewarn.selector" (list $ $role) | nindent 14 }}
      containers:
        - name: {{ $role }}
          args:
            - up
            - --role={{ $role }}
            - --host=0.0.0.0
            - --port=8470
            {{- if $isGateway }}
            - --grpc-port=4317
            {{- end }}
          {{- include "forewarn.container" $ | nindent 10 }}
            - {name: FOREWARN_TOKENS, value: /etc/forewarn/tokens/tokens.toml}
            - name: FOREWARN_KAFKA
              valueFrom:
                secretKeyRef:
                  name: {{ quote $.Values.secrets.connections }}
                  key: {{ quote $own.kafkaKey }}
            {{- if has $role (list "gateway" "recorder") }}
            {{- include "forewarn.clickhouse" $ | nindent 12 }}
            {{- end }}
            {{- if $.Values.secrets.tls }}
            - {name: FOREWARN_TLS_CERT, value: /etc/forewarn/tls/tls.crt}
            - {name: FOREWARN_TLS_KEY, value: /etc/forewarn/tls/tls.key}
            {{- end }}
          ports:
            - {name: http, containerPort: 8470}
            {{- if $isGateway }}
            - {name: otlp-grpc, containerPort: 4317}
            {{- end }}
          startupProbe:
            httpGet: {path: /livez, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 4
            failureThreshold: 120
          livenessProbe:
            httpGet: {path: /livez, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- /* A gateway's /healthz is 503 while workers are away, though it takes events. */}}
          readinessProbe:
            httpGet: {path: {{ ternary "/livez" "/healthz" $isGateway }}, port: http, scheme: {{ $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 4
          {{- if $isGateway }}
          # Until the Service has stopped sending it requests.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          resources: {{ toJson $own.resources }}
          volumeMounts:
            {{- include "forewarn.mounts" (list $ true) | nindent 12 }}
            - {name: tokens, mountPath: /etc/forewarn/tokens, readOnly: true}
            {{- if $.Values.secrets.tls }}
            - {name: tls, mountPath: /etc/forewarn/tls, readOnly: true}
            {{- end }}
      volumes:
        {{- include "forewarn.volumes" $ | nindent 8 }}
        - name: tokens
          secret: {secretName: {{ quote $.Values.secrets.tokens }}, defaultMode: 0440}
        {{- with $.Values.secrets.tls }}
        - name: tls
          secret: {secretName: {{ quote . }}, defaultMode: 0440}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "forewarn.labels" (list $ $role) | nindent 4 }}
spec:
  maxUnavailable: 1
  # Or an outage of ClickHouse or Kafka would keep nodes from being drained.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "forewarn.selector" (list $ $role) | nindent 6 }}
{{- end }}
