# One aggregator. Make its secret first, and keep it: every token is derived from it.
#
#   (umask 077; openssl rand -hex 32 >deploy/kubernetes/base/secret)
#   kubectl apply -k deploy/kubernetes/base
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - networkpolicy.yaml
  - service.yaml
  - statefulset.yaml
secretGenerator:
  - name: muster
    files: [secret]
    options: {disableNameSuffixHash: true} # so that a rotation does not restart the pod
labels:
  - includeSelectors: true
    pairs:
      app.kubernetes.io/name: muster
      app.kubernetes.io/component: aggregator
images:
  - name: muster
    newName: muster # your registry's name for it
    newTag: 0.2.0
