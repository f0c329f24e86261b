{{- $part := list . "admin" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "remit.metadata" $part | nindent 2 }}
spec:
  replicas: {{ .Values.admin.replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0 }
  selector:
    matchLabels:
      {{- include "remit.selector" $part | nindent 6 }}
  template:
    {{- include "remit.pod" $part | nindent 4 }}
      containers:
        - name: admin
          args: [admin]
          {{- include "remit.container" . | nindent 10 }}
          {{- include "remit.probes" 9464 | nindent 10 }}
          {{- include "remit.linger" . | nindent 10 }}
          resources: {{ toJson .Values.admin.resources }}
          ports:
            - { name: https, containerPort: 7400 }
            - { name: metrics, containerPort: 9464 }
          env:
            {{- include "remit.databaseEnv" . | nindent 12 }}
            {{- include "remit.secretEnv" (list . "REMIT_BOOTSTRAP_TOKEN" "bootstrap-token" true) | nindent 12 }}
            {{- include "remit.secretEnv" (list . "REMIT_OIDC_CLIENT_SECRET" "oidc-client-secret" true) | nindent 12 }}
            - { name: REMIT_LISTEN, value: "0.0.0.0:7400" }
            - { name: REMIT_MONITOR_LISTEN, value: "0.0.0.0:9464" }
            - { name: REMIT_TLS_CERT, value: /etc/remit/tls/tls.crt }
            - { name: REMIT_TLS_KEY, value: /etc/remit/tls/tls.key }
            - { name: REMIT_AUDIT_KEY_FILE, value: /etc/remit/audit/key }
            {{- include "remit.env" (list .Values.env .Values.admin.env) | indent 12 }}
          volumeMounts:
            - { name: ca, mountPath: /etc/remit/ca, readOnly: true }
            - { name: tls, mountPath: /etc/remit/tls, readOnly: true }
            - { name: audit, mountPath: /etc/remit/audit, readOnly: true }
      volumes:
        {{- include "remit.caVolume" . | nindent 8 }}
        - name: tls
          secret: { secretName: {{ .Values.secrets.tls | quote }}, defaultMode: 288 }
        - name: audit
          secret:
            secretName: {{ .Values.secrets.core | quote }}
            defaultMode: 288
            items: [{ key: audit-key, path: key }]
---
apiVersion: v1
kind: Service
metadata:
  {{- include "remit.metadata" $part | nindent 2 }}
  annotations: {{ toJson .Values.admin.service.annotations }}
spec:
  type: {{ .Values.admin.service.type }}
  selector:
    {{- include "remit.selector" $part | nindent 4 }}
  ports:
    - { name: https, port: 7400, targetPort: https, appProtocol: https }
