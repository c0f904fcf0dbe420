# Answers at /v2/models/classifier/infer.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: classifier
spec:
  predictor:
    model:
      runtime: tensorgate
      modelFormat: {name: onnx}
      protocolVersion: v2
      # A folder with one .onnx file, or a Triton repository with one model.
      storageUri: pvc://models/classifier
