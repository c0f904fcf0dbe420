# One replica on a Jetson Orin.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../base
components:
  - ../../components/volume
  - ../../components/gpu
patches:
  - path: deployment.yaml
images:
  - {name: tensorgate, newTag: jetson}
