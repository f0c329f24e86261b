{{- $part := list . "worker" -}}
{{ include "remit.statefulSet" $part }}
  template:
    {{- include "remit.pod" $part | nindent 4 }}
      initContainers:
        # A native sidecar: it starts before the worker and stops after it.
        - name: sidecar
          restartPolicy: Always
          args: [proxy]
          {{- include "remit.container" . | nindent 10 }}
          {{- include "remit.probes" 9465 | nindent 10 }}
          resources: {{ toJson .Values.sidecar.resources }}
          ports:
            - { name: sidecar-metrics, containerPort: 9465 }
          env:
            {{- include "remit.sidecarEnv" . | nindent 12 }}
            - { name: REMIT_LISTEN, value: "127.0.0.1:8080" }
            {{- include "remit.env" (list .Values.env .Values.sidecar.env) | indent 12 }}
          volumeMounts:
            {{- include "remit.sidecarMounts" . | nindent 12 }}
      containers:
        - name: worker
          args: [worker]
          {{- include "remit.container" . | nindent 10 }}
          {{- include "remit.probes" 9464 | nindent 10 }}
          resources: {{ toJson .Values.worker.resources }}
          ports:
            - { name: metrics, containerPort: 9464 }
          env:
            {{- include "remit.databaseEnv" . | nindent 12 }}
            {{- include "remit.secretEnv" (list . "REMIT_REDIS_URL" "redis-url" true) | nindent 12 }}
            - { name: REMIT_MONITOR_LISTEN, value: "0.0.0.0:9464" }
            {{- include "remit.env" (list .Values.env .Values.worker.env) | indent 12 }}
          volumeMounts:
            - { name: ca, mountPath: /etc/remit/ca, readOnly: true }
      volumes:
        {{- include "remit.sidecarVolumes" . | nindent 8 }}
