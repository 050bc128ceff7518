# The sample Job, for the aggregator of ../rdma.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../example-infiniband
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
            dnsPolicy: ClusterFirstWithHostNet # to look up the aggregator's Service
