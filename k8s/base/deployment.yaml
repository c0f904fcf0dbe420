apiVersion: apps/v1
kind: Deployment
metadata:
  name: tensorgate
spec:
  # A first start on a new kind of GPU builds every plan before it is ready.
  progressDeadlineSeconds: 3600
  template:
    spec:
      automountServiceAccountToken: false
      # Or the Service would set TENSORGATE_PORT=tcp://..., which is also the variable of --port.
      enableServiceLinks: false
      # The pause below, 20 s for requests in flight, and some to spare.
      terminationGracePeriodSeconds: 35
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: tensorgate
          image: tensorgate:cpu
          args: [serve, --grpc-port=8001]
          ports:
            - name: http
              containerPort: 8000
            - name: grpc
              containerPort: 8001
          env:
            - name: TENSORGATE_ADMIN_KEY
              valueFrom:
                secretKeyRef: {name: tensorgate-keys, key: admin}
            - name: TENSORGATE_INFER_KEY
              valueFrom:
                secretKeyRef: {name: tensorgate-keys, key: infer, optional: true}
            # In MiB. Below the limit, so that a large build is refused and the pod lives on.
            - name: TENSORGATE_BUILD_MEMORY
              value: "6144"
          resources:
            # No CPU limit: throttling would show as latency.
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 8Gi}
          startupProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /v2/health/ready, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /v2/health/live, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            # Requests still arrive until every node has heard that the pod is going.
            preStop:
              sleep: {seconds: 5}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: data, mountPath: /var/lib/tensorgate}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
