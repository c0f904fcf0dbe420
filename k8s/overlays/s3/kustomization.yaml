# Three to ten replicas on CPUs, sharing a bucket.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/bucket
