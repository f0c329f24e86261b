# An agent with a sidecar of its own. The agent's container holds no secret at all.
# It needs two Secrets, and a ConfigMap with the authority of admin's certificate:
#   billing-remit      token: a sidecar token for this application; key: the agent's key
#   billing-providers  one key for each upstream's secret
#   remit-ca           ca.crt
# A StatefulSet, because the sidecar's identity and unshipped ledger must outlive the pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: billing
spec:
  serviceName: billing
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: { app: billing }
  volumeClaimTemplates:
    - metadata: { name: remit-state }
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 2Gi }
  template:
    metadata:
      labels: { app: billing }
    spec:
      # With a service account's token, the agent might read the Secrets for itself.
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: { type: RuntimeDefault }
      initContainers:
        # A native sidecar: it is ready before the agent starts, and stops after it.
        - name: remit
          restartPolicy: Always
          image: registry.example.com/remit:0.1.0
          args: [proxy]
          env:
            - { name: REMIT_ADMIN_URL, value: "https://remit-admin.remit.svc:7400" }
            - { name: REMIT_CA_FILE, value: /etc/remit/ca/ca.crt }
            - { name: REMIT_TOKEN_FILE, value: /etc/remit/identity/token }
            - { name: REMIT_SECRETS_DIR, value: /etc/remit/providers }
            - { name: REMIT_STATE_DIR, value: /var/lib/remit }
            # Whoever reaches this port is the agent, so it stays on loopback.
            - { name: REMIT_LISTEN, value: "127.0.0.1:8080" }
            - { name: REMIT_MONITOR_LISTEN, value: "0.0.0.0:9465" }
            - name: REMIT_KEY
              valueFrom:
                secretKeyRef: { name: billing-remit, key: key }
          ports:
            - { name: sidecar-metrics, containerPort: 9465 }
          startupProbe:
            httpGet: { path: /-/ready, port: 9465 }
            periodSeconds: 1
            failureThreshold: 120
          livenessProbe:
            httpGet: { path: /-/live, port: 9465 }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 100m, memory: 64Mi }
            limits: { memory: 1Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: remit-ca, mountPath: /etc/remit/ca, readOnly: true }
            - { name: remit-identity, mountPath: /etc/remit/identity, readOnly: true }
            - { name: providers, mountPath: /etc/remit/providers, readOnly: true }
            - { name: remit-state, mountPath: /var/lib/remit }
      containers:
        - name: agent
          image: registry.example.com/billing:1.0
          env:
            - { name: OPENAI_BASE_URL, value: "http://127.0.0.1:8080/openai" }
            # The SDK wants one, and the sidecar ignores it.
            - { name: OPENAI_API_KEY, value: unused }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
      volumes:
        - name: remit-ca
          configMap: { name: remit-ca }
        - name: remit-identity
          secret: { secretName: billing-remit, defaultMode: 288 } # 0440
        - name: providers
          secret: { secretName: billing-providers, defaultMode: 288 }
---
# A pod's containers share one network, so whatever this opens for the sidecar it opens for the
# agent. It keeps both away from the rest of the cluster and from private addresses. It does not
# stop the agent from calling any public host on port 443: agent-behind-gateway.yaml does.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: billing
spec:
  podSelector:
    matchLabels: { app: billing }
  policyTypes: [Egress]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: kube-system }
          podSelector:
            matchLabels: { k8s-app: kube-dns }
      ports: [{ port: 53, protocol: UDP }, { port: 53, protocol: TCP }]
    - to:
        - namespaceSelector:
            matchLabels: { kubernetes.io/metadata.name: remit }
          podSelector:
            matchLabels: { app.kubernetes.io/name: remit, app.kubernetes.io/component: admin }
      ports: [{ port: 7400 }]
    # The upstreams. Narrow this to their addresses, and add those inside the cluster.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
      ports: [{ port: 443 }]
