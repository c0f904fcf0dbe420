apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: tensorgate
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    # KServe's own Triton runtime is the one selected for ONNX, so a service names this one.
    - {name: onnx, version: "1", autoSelect: false}
  protocolVersions: [v2, grpc-v2]
  containers:
    - name: kserve-container
      image: tensorgate:cpu
      # It lists no port, as KServe routes to just one: 8080, unless the service names another.
      args:
        - serve
        - --port=8080
        - --grpc-port=9000
        - --model-repository=/mnt/models
        - --model-name={{.Name}}
      env:
        - name: TENSORGATE_ADMIN_KEY
          valueFrom:
            secretKeyRef: {name: tensorgate-keys, key: admin}
        - name: TENSORGATE_INFER_KEY
          valueFrom:
            secretKeyRef: {name: tensorgate-keys, key: infer, optional: true}
        - name: TENSORGATE_BUILD_MEMORY
          value: "6144"
      resources:
        requests: {cpu: "1", memory: 2Gi}
        limits: {cpu: "4", memory: 8Gi}
      # KServe's default only asks whether the port is open, which it is before the model is loaded.
      readinessProbe:
        httpGet: {path: /v2/health/ready, port: 8080}
        periodSeconds: 5
        timeoutSeconds: 3
      livenessProbe:
        httpGet: {path: /v2/health/live, port: 8080}
        initialDelaySeconds: 30
        periodSeconds: 10
        timeoutSeconds: 5
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities:
          drop: [ALL]
        seccompProfile:
          type: RuntimeDefault
      # /mnt/models is read-only, so plans go here.
      volumeMounts:
        - {name: data, mountPath: /var/lib/tensorgate}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - name: data
      emptyDir: {}
    - name: tmp
      emptyDir: {}
