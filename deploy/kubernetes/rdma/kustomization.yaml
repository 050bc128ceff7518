# The aggregator on the host's network, with its RDMA devices. A worker must know its address on
# the RDMA network, so it keeps to one node:
#
#   kubectl label node NODE muster/aggregator=true
#   kubectl apply -k deploy/kubernetes/rdma
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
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
            nodeSelector:
              muster/aggregator: "true"
            containers:
              - name: aggregator
                resources:
                  limits:
                    rdma/hca: 1 # your RDMA device plugin's name for them
  # Kubernetes does not define what a policy does to a pod on the host's network.
  - patch: |
      $patch: delete
      apiVersion: networking.k8s.io/v1
      kind: NetworkPolicy
      metadata:
        name: muster
