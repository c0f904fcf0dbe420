# Answers over gRPC, for the model `classifier`.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: classifier
spec:
  predictor:
    model:
      runtime: tensorgate
      modelFormat: {name: onnx}
      protocolVersion: grpc-v2
      storageUri: pvc://models/classifier
      ports:
        - {name: h2c, containerPort: 9000, protocol: TCP}
