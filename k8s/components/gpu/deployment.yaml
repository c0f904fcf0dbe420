apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensorgate
spec:
  template:
    spec:
      runtimeClassName: nvidia
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: tensorgate
          env:
            - name: TENSORGATE_BUILD_MEMORY
              value: "12288"
          resources:
            requests: {memory: 4Gi}
            limits: {memory: 16Gi, nvidia.com/gpu: 1}
