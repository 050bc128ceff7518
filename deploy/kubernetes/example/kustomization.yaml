# The digits example, as four ranks of an indexed Job. Give it a token first:
#
#   kubectl exec muster-0 -- muster token digits |
#       kubectl create secret generic digits-token --from-file token=/dev/stdin
#   kubectl apply -k deploy/kubernetes/example
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - job.yaml
images:
  - name: muster
    newName: muster # your registry's name for it
    newTag: 0.2.0
