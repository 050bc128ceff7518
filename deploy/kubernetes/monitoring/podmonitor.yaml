apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: muster
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: muster
      app.kubernetes.io/component: aggregator
  podMetricsEndpoints:
    - port: http
      interval: 15s
      authorization:
        credentials: {name: muster-metrics-token, key: token}
      # MusterDown looks for this `job`, and needs an `instance` that a new pod keeps.
      relabelings:
        - {targetLabel: job, replacement: muster}
        - sourceLabels: [__meta_kubernetes_namespace, __meta_kubernetes_pod_name]
          separator: /
          targetLabel: instance
