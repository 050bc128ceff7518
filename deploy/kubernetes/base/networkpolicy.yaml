# Who may connect to the aggregator. The kubelet's probes, `kubectl exec` and `kubectl port-forward`
# need no rule.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: muster
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: muster
      app.kubernetes.io/component: aggregator
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 7117}]
      from:
        - podSelector: {} # every pod of this namespace
        - namespaceSelector:
            matchLabels: {muster/workers: "true"}
    - ports: [{port: 7118}]
      from:
        - namespaceSelector:
            matchLabels: {muster/monitoring: "true"}
