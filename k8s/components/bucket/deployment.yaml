apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensorgate
spec:
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: tensorgate
      containers:
        - name: tensorgate
          env:
            # Named, so that a pod without it fails to start instead of keeping a store of its own.
            - name: TENSORGATE_STORE
              valueFrom:
                secretKeyRef: {name: tensorgate-bucket, key: TENSORGATE_STORE}
          # The AWS_* variables.
          envFrom:
            - secretRef: {name: tensorgate-bucket}
      volumes:
        # The cache of models and plans.
        - name: data
          emptyDir: {}
