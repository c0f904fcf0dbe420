apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tensorgate
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: tensorgate
