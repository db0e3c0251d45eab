{{- define "forewarn.name" -}}
{{- $name := ternary .Release.Name (printf "%s-forewarn" .Release.Name) (contains "forewarn" .Release.Name) -}}
{{- $name | trunc 32 | trimSuffix "-" -}}
{{- end -}}

{{/* These two take the root and a component's name. */}}
{{- define "forewarn.selector" -}}
app.kubernetes.io/name: forewarn
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
{{- with last . }}
app.kubernetes.io/component: {{ . }}
{{- end }}
{{- end -}}

{{- define "forewarn.labels" -}}
{{ include "forewarn.selector" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end -}}

{{- define "forewarn.claim" -}}
{{- .Values.bundles.existingClaim | default (printf "%s-bundles" (include "forewarn.name" .)) -}}
{{- end -}}

{{/* Takes the root and the component's values. */}}
{{- define "forewarn.pod" -}}
{{- $ := first . -}}
serviceAccountName: {{ include "forewarn.name" $ }}
automountServiceAccountToken: false
# Or a Service named forewarn would set FOREWARN_PORT, which is a setting.
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
{{- with $.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end -}}

{{/* What the roles and the retraining share. `env` comes last, so that they can add to it. */}}
{{- define "forewarn.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- with .Values.secrets.variables }}
envFrom:
  - secretRef: {name: {{ quote . }}}
{{- end }}
env:
  - {name: FOREWARN_CONFIG, value: /etc/forewarn/settings/forewarn.toml}
  - name: FOREWARN_BUNDLES
    value: {{ .Values.bundles.url | default "/var/lib/forewarn/bundles" | quote }}
  {{- if .Values.triton.enabled }}
  {{- $name := printf "%s-triton" (include "forewarn.name" .) }}
  {{- $replicas := list }}
  {{- range until (int .Values.triton.replicas) }}
  {{- $replicas = append $replicas (printf "%s-%d.%s:8001" $name . $name) }}
  {{- end }}
  - {name: FOREWARN_TRITON, value: {{ join "," $replicas | quote }}}
  {{- end }}
{{- end -}}

{{- define "forewarn.clickhouse" -}}
- name: FOREWARN_CLICKHOUSE
  valueFrom:
    secretKeyRef: {name: {{ quote .Values.secrets.connections }}, key: clickhouse}
{{- end -}}

{{/* Takes the root, and whether the store is only read. No subPath, which would stop reloads. */}}
{{- define "forewarn.mounts" -}}
{{- $ := first . -}}
- {name: tmp, mountPath: /tmp}
- {name: settings, mountPath: /etc/forewarn/settings, readOnly: true}
{{- if $.Values.secrets.authorities }}
- {name: authorities, mountPath: /etc/forewarn/ca, readOnly: true}
{{- end }}
{{- if not $.Values.bundles.url }}
- {name: bundles, mountPath: /var/lib/forewarn/bundles, readOnly: {{ last . }}}
{{- end }}
{{- end -}}

{{- define "forewarn.volumes" -}}
- {name: tmp, emptyDir: {}}
- name: settings
  configMap: {name: {{ include "forewarn.name" . }}}
{{- with .Values.secrets.authorities }}
- name: authorities
  secret: {secretName: {{ quote . }}}
{{- end }}
{{- if not .Values.bundles.url }}
- name: bundles
  persistentVolumeClaim: {claimName: {{ include "forewarn.claim" . | quote }}}
{{- end }}
{{- end -}}
