{{- if .Values.gateway.enabled }}
{{- $part := list . "gateway" -}}
{{ include "remit.statefulSet" $part }}
  template:
    {{- include "remit.pod" $part | nindent 4 }}
      containers:
        - name: gateway
          args: [proxy]
          {{- include "remit.container" . | nindent 10 }}
          {{- include "remit.probes" 9465 | nindent 10 }}
          {{- include "remit.linger" . | nindent 10 }}
          resources: {{ toJson .Values.sidecar.resources }}
          ports:
            - { name: https, containerPort: 8443 }
            - { name: sidecar-metrics, containerPort: 9465 }
          env:
            {{- include "remit.sidecarEnv" . | nindent 12 }}
            - { name: REMIT_LISTEN, value: "0.0.0.0:8443" }
            - { name: REMIT_TLS_CERT, value: /etc/remit/tls/tls.crt }
            - { name: REMIT_TLS_KEY, value: /etc/remit/tls/tls.key }
            {{- include "remit.env" (list .Values.env .Values.sidecar.env .Values.gateway.env) | indent 12 }}
          volumeMounts:
            {{- include "remit.sidecarMounts" . | nindent 12 }}
            - { name: tls, mountPath: /etc/remit/tls, readOnly: true }
      volumes:
        {{- include "remit.sidecarVolumes" . | nindent 8 }}
        - name: tls
          secret: { secretName: {{ .Values.secrets.gatewayTls | quote }}, defaultMode: 288 }
---
apiVersion: v1
kind: Service
metadata:
  {{- include "remit.metadata" $part | nindent 2 }}
spec:
  # An MCP session lives in one sidecar's memory.
  sessionAffinity: ClientIP
  selector:
    {{- include "remit.selector" $part | nindent 4 }}
  ports:
    - { name: https, port: 8443, targetPort: https, appProtocol: https }
{{- end }}
