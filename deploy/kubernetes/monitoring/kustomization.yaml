# Has the Prometheus Operator scrape the aggregator of ../base or ../rdma, in the same namespace:
#
#   kubectl label namespace PROMETHEUS_NAMESPACE muster/monitoring=true
#   kubectl exec muster-0 -- muster token --metrics | tr -d '\n' |
#       kubectl create secret generic muster-metrics-token --from-file token=/dev/stdin
#   kubectl apply -k deploy/kubernetes/monitoring
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - podmonitor.yaml
