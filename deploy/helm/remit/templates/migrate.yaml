{{- $part := list . "migrate" -}}
# A migration that fails stops the release before any running pod is replaced.
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "remit.metadata" $part | nindent 2 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 2
  template:
    {{- include "remit.pod" $part | nindent 4 }}
      restartPolicy: Never
      containers:
        - name: migrate
          args: [migrate]
          {{- include "remit.container" . | nindent 10 }}
          resources: {{ toJson .Values.admin.resources }}
          env:
            {{- include "remit.databaseEnv" . | nindent 12 }}
            {{- include "remit.env" (list .Values.env) | indent 12 }}
          volumeMounts:
            - { name: ca, mountPath: /etc/remit/ca, readOnly: true }
      volumes:
        {{- include "remit.caVolume" . | nindent 8 }}
