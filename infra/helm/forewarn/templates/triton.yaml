{{- with .Values.triton }}
{{- if .enabled }}
{{- $name := printf "%s-triton" (include "forewarn.name" $) }}
{{- if and $.Values.bundles.url (not .claim) }}
{{- fail "Triton cannot read a store at a URL: give triton.claim" }}
{{- end }}
# Each replica has a name, since a worker sends a run to the one that has its KV cache.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels: {{- include "forewarn.labels" (list $ "triton") | nindent 4 }}
spec:
  serviceName: {{ $name }}
  replicas: {{ .replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{- include "forewarn.selector" (list $ "triton") | nindent 6 }}
  template:
    metadata:
      labels: {{- include "forewarn.labels" (list $ "triton") | nindent 8 }}
    spec:
      {{- include "forewarn.pod" (list $ .) | nindent 6 }}
      terminationGracePeriodSeconds: 30
      containers:
        - name: triton
          image: "{{ .image.repository }}:{{ .image.tag | default $.Chart.AppVersion }}"
          imagePullPolicy: {{ .image.pullPolicy }}
          {{- $bundle := printf "--auditor=/bundles/%s" (required "triton needs a bundle" .bundle) }}
          args: {{ concat (list $bundle (printf "--gpus=%d" (int .gpus))) .args | toJson }}
          env:
            - {name: HOME, value: /var/lib/forewarn}
            - {name: USER, value: forewarn} # torch asks for a name, which this user lacks there
          {{- with $.Values.secrets.variables }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          ports:
            - {name: grpc, containerPort: 8001}
          # It listens once the model is fetched and loaded, and exits if the model dies.
          startupProbe:
            tcpSocket: {port: grpc}
            failureThreshold: 360
          readinessProbe:
            tcpSocket: {port: grpc}
          livenessProbe:
            tcpSocket: {port: grpc}
            failureThreshold: 6
          resources: {{ merge (dict "limits" (dict "nvidia.com/gpu" .gpus)) .resources | toJson }}
          volumeMounts:
            - {name: bundles, mountPath: /bundles, readOnly: true}
            - {name: home, mountPath: /var/lib/forewarn}
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: bundles
          persistentVolumeClaim: {claimName: {{ .claim | default (include "forewarn.claim" $) | quote }}}
        - {name: home, emptyDir: {}}
        - {name: shm, emptyDir: {medium: Memory, sizeLimit: 2Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- include "forewarn.labels" (list $ "triton") | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "forewarn.selector" (list $ "triton") | nindent 4 }}
  ports:
    - {name: grpc, port: 8001, targetPort: grpc}
---
# Triton takes no token, so only this release may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "forewarn.labels" (list $ "triton") | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "forewarn.selector" (list $ "triton") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "forewarn.selector" (list $ "") | nindent 14 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "forewarn.labels" (list $ "triton") | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "forewarn.selector" (list $ "triton") | nindent 6 }}
{{- end }}
{{- end }}
