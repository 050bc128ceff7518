# The aggregator with an RDMA device, on the pods' network. InfiniBand needs no more, since its
# ports need no IP address. For RoCE, attach the network below, or see ../rdma.
#
#   kubectl apply -k deploy/kubernetes/infiniband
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
          # metadata: {annotations: {k8s.v1.cni.cncf.io/networks: rdma-network}}
          spec:
            containers:
              - name: aggregator
                resources:
                  limits:
                    rdma/hca: 1 # your RDMA device plugin's name for them
