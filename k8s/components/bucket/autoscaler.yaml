apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: tensorgate
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: tensorgate}
  minReplicas: 3
  maxReplicas: 10
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
  behavior:
    # An upload makes every replica busy for a moment, and a new one has to load every model.
    scaleUp:
      stabilizationWindowSeconds: 120
    scaleDown:
      stabilizationWindowSeconds: 600
