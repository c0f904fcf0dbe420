apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensorgate
spec:
  template:
    spec:
      nodeSelector:
        kubernetes.io/arch: arm64
      securityContext:
        # The host's group `video`. Add the id of its group `render`, which varies.
        supplementalGroups: [44]
      containers:
        - name: tensorgate
          # For an 8 GB module, whose GPU shares that memory.
          env:
            - name: TENSORGATE_BUILD_MEMORY
              value: "4608"
          resources:
            requests: {memory: 2Gi}
            limits: {memory: 6Gi}
