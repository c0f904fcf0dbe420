apiVersion: v1
kind: Service
metadata:
  name: tensorgate
spec:
  ports:
    - name: http
      port: 8000
      targetPort: http
    - name: grpc
      port: 8001
      targetPort: grpc
      appProtocol: kubernetes.io/h2c
