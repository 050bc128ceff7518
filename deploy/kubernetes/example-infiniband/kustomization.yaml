# The sample Job, for the aggregator of ../infiniband.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../example
patches:
  - patch: |
      apiVersion: batch/v1
      kind: Job
      metadata:
        name: digits
      spec:
        template:
          # metadata: {annotations: {k8s.v1.cni.cncf.io/networks: rdma-network}}
          spec:
            containers:
              - name: rank
                resources:
                  limits:
                    rdma/hca: 1 # your RDMA device plugin's name for them
