{{/* A template that concerns one part takes (list $ "admin"). */}}

{{- define "remit.name" -}}
{{ (first .).Release.Name }}-{{ last . }}
{{- end }}

{{- define "remit.selector" -}}
app.kubernetes.io/name: remit
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "remit.metadata" -}}
name: {{ include "remit.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "remit.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* A pod's template, up to its containers and volumes. */}}
{{- define "remit.pod" -}}
{{- $values := (first .).Values -}}
metadata:
  labels:
    {{- include "remit.selector" . | nindent 4 }}
  annotations: {{ toJson $values.podAnnotations }}
spec:
  automountServiceAccountToken: false
  # Their variables would start with REMIT_, like Remit's own settings.
  enableServiceLinks: false
  terminationGracePeriodSeconds: 45
  imagePullSecrets: {{ toJson $values.image.pullSecrets }}
  nodeSelector: {{ toJson $values.nodeSelector }}
  tolerations: {{ toJson $values.tolerations }}
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: { type: RuntimeDefault }
  topologySpreadConstraints:
    - maxSkew: 1
      topologyKey: kubernetes.io/hostname
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels:
          {{- include "remit.selector" . | nindent 10 }}
{{- end }}

{{- define "remit.container" -}}
image: {{ required "set image.repository to where you pushed Remit's image" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
{{- end }}

{{/* Takes a port's number. The first start may wait for a migration. */}}
{{- define "remit.probes" -}}
startupProbe:
  httpGet: { path: /-/live, port: {{ . }} }
  periodSeconds: 2
  failureThreshold: 150
livenessProbe:
  httpGet: { path: /-/live, port: {{ . }} }
  timeoutSeconds: 5
readinessProbe:
  httpGet: { path: /-/ready, port: {{ . }} }
  periodSeconds: 5
  timeoutSeconds: 5
{{- end }}

{{/* A Service goes on sending connections for a moment after its pod is told to stop. */}}
{{- define "remit.linger" -}}
lifecycle:
  preStop:
    sleep: { seconds: 5 }
{{- end }}

{{/* Takes a list of maps. Later ones win. */}}
{{- define "remit.env" -}}
{{- $all := dict -}}
{{- range . }}{{ range $name, $value := . }}{{ $_ := set $all $name $value }}{{ end }}{{ end -}}
{{- range $name, $value := $all }}
- { name: {{ $name }}, value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }} }
{{- end }}
{{- end }}

{{/* Takes (list $ VARIABLE KEY OPTIONAL). */}}
{{- define "remit.secretEnv" -}}
- name: {{ index . 1 }}
  valueFrom:
    secretKeyRef: { name: {{ (first .).Values.secrets.core | quote }}, key: {{ index . 2 }}, optional: {{ last . }} }
{{- end }}

{{- define "remit.databaseEnv" -}}
{{ include "remit.secretEnv" (list . "REMIT_DATABASE_URL" "database-url" false) }}
- { name: SSL_CERT_FILE, value: /etc/remit/ca/ca.crt }
- { name: SSL_CERT_DIR, value: /etc/ssl/certs }
{{- end }}

{{- define "remit.caVolume" -}}
- name: ca
  secret:
    secretName: {{ .Values.secrets.tls | quote }}
    items: [{ key: ca.crt, path: ca.crt }]
{{- end }}

{{- define "remit.sidecarEnv" -}}
- { name: REMIT_ADMIN_URL, value: "https://{{ include "remit.name" (list . "admin") }}.{{ .Release.Namespace }}.svc:7400" }
- { name: REMIT_CA_FILE, value: /etc/remit/ca/ca.crt }
- { name: REMIT_TOKEN_FILE, value: /etc/remit/token/token }
- { name: REMIT_SECRETS_DIR, value: /etc/remit/providers }
- { name: REMIT_STATE_DIR, value: /var/lib/remit }
- { name: REMIT_MONITOR_LISTEN, value: "0.0.0.0:9465" }
{{- end }}

{{- define "remit.sidecarMounts" -}}
- { name: ca, mountPath: /etc/remit/ca, readOnly: true }
- { name: token, mountPath: /etc/remit/token, readOnly: true }
- { name: providers, mountPath: /etc/remit/providers, readOnly: true }
- { name: state, mountPath: /var/lib/remit }
{{- end }}

{{- define "remit.sidecarVolumes" -}}
{{ include "remit.caVolume" . }}
- name: token
  secret: { secretName: {{ .Values.secrets.sidecarToken | quote }}, defaultMode: 288 } # 0440
- name: providers
  secret: { secretName: {{ .Values.secrets.providers | quote }}, defaultMode: 288, optional: true }
{{- end }}

{{/* A StatefulSet, up to its pod. A sidecar's identity and unshipped ledger must outlive the pod. */}}
{{- define "remit.statefulSet" -}}
{{- $values := (first .).Values -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "remit.metadata" . | nindent 2 }}
spec:
  serviceName: {{ include "remit.name" . }}
  replicas: {{ (get $values (last .)).replicas }}
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "remit.selector" . | nindent 6 }}
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $values.sidecar.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ $values.sidecar.storage.size | quote }} }
{{- end }}

{{- define "remit.parts" -}}
admin worker{{ if .Values.gateway.enabled }} gateway{{ end }}
{{- end }}
