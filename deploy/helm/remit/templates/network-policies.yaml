{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- $policy := . }}
{{- $ports := dict "admin" 7400 "gateway" 8443 }}
{{- range $part := splitList " " (include "remit.parts" $) }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "remit.metadata" (list $ $part) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "remit.selector" (list $ $part) | nindent 6 }}
  policyTypes: [Ingress]
  {{- /* A rule with no peers would admit everyone, so it is left out. */}}
  {{- $rules := list }}
  {{- with get $policy (print $part "From") }}
  {{- $rules = append $rules (dict "from" . "ports" (list (dict "port" (get $ports $part)))) }}
  {{- end }}
  {{- if eq $part "admin" }}
  {{- $own := dict "app.kubernetes.io/name" "remit" "app.kubernetes.io/instance" $.Release.Name }}
  {{- $rules = append $rules (dict "from" (list (dict "podSelector" (dict "matchLabels" $own))) "ports" (list (dict "port" $ports.admin))) }}
  {{- end }}
  {{- with $policy.metricsFrom }}
  {{- $rules = append $rules (dict "from" . "ports" (list (dict "port" 9464) (dict "port" 9465))) }}
  {{- end }}
  ingress:
    {{- toYaml $rules | nindent 4 }}
{{- end }}
{{- end }}
{{- end }}
