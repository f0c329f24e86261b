{{- range splitList " " (include "remit.parts" .) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "remit.metadata" (list $ .) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "remit.selector" (list $ .) | nindent 6 }}
{{- end }}
