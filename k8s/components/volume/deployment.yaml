apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensorgate
spec:
  replicas: 1
  # A second pod could get neither the volume nor the only GPU.
  strategy:
    type: Recreate
  template:
    spec:
      volumes:
        - name: data
          persistentVolumeClaim:
            claimName: tensorgate
