# The sample Job, for the aggregator of ../rdma.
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
          spec:
            hostNetwork: true
            dnsPolicy: ClusterFirstWithHostNet
            containers:
              - name: rank
                env:
                  # Put here the address of the aggregator's node on the RDMA network.
                  - {name: MUSTER_ADDRESS, value: "192.0.2.1:7117"}
                resources:
                  limits:
                    rdma/hca: 1 # your RDMA device plugin's name for them
