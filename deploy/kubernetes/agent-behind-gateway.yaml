# An agent whose only way out is the chart's gateway (gateway.enabled=true). It needs:
#   Secret billing-remit  key: the agent's key
#   ConfigMap remit-ca    ca.crt: the authority of the gateway's certificate
apiVersion: apps/v1
kind: Deployment
metadata:
  name: billing
spec:
  replicas: 2
  selector:
    matchLabels: { app: billing }
  template:
    metadata:
      labels: { app: billing }
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: agent
          image: registry.example.com/billing:1.0
          env:
            - { name: OPENAI_BASE_URL, value: "https://remit-gateway.remit.svc:8443/openai" }
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: { name: billing-remit, key: key }
            # Node reads NODE_EXTRA_CA_CERTS instead.
            - { name: SSL_CERT_FILE, value: /etc/remit/ca/ca.crt }
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: remit-ca, mountPath: /etc/remit/ca, readOnly: true }
      volumes:
        - name: remit-ca
          configMap: { name: remit-ca }
---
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
            matchLabels: { app.kubernetes.io/name: remit, app.kubernetes.io/component: gateway }
      ports: [{ port: 8443 }]
