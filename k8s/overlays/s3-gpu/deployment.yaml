apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensorgate
spec:
  # There may be no spare GPU for an extra pod.
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
