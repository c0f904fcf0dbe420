apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: tensorgate
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 50Gi
