# The aggregator with an RDMA device, on the host's network. This suits any RDMA network: RoCE and
# iWARP take their addresses from the host's interfaces.
#
#   kubectl apply -k deploy/kubernetes/rdma
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../infiniband
patches:
  - patch: |
      apiVersion: apps/v1
      kind: StatefulSet
      metadata:
        name: muster
      spec:
        template:
          spec:
            hostNetwork: true
            dnsPolicy: ClusterFirstWithHostNet
            affinity:
              nodeAffinity:
                # kubectl label node NODE muster/aggregator=true
                preferredDuringSchedulingIgnoredDuringExecution:
                  - weight: 100
                    preference:
                      matchExpressions:
                        - {key: muster/aggregator, operator: In, values: ["true"]}
  # Kubernetes does not define what a policy does to a pod on the host's network.
  - patch: |
      $patch: delete
      apiVersion: networking.k8s.io/v1
      kind: NetworkPolicy
      metadata:
        name: muster
