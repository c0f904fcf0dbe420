# After a change, run `python -m monitoring.generate`, which copies these rules for Kubernetes.
groups:
  - name: tensorgate
    rules:
      - alert: TensorgateDown
        expr: up{job="tensorgate"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: TensorgateMissing
        expr: absent(up{job="tensorgate"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus knows of no tensorgate server.

      - alert: TensorgateRequestsFailing
        expr: |
          sum by (namespace, job, model, version) (rate(tensorgate_requests_total{model!="", code=~"5.."}[5m]))
            / sum by (namespace, job, model, version) (rate(tensorgate_requests_total{model!=""}[5m]))
            > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} v{{ $labels.version }} answers {{ $value | humanizePercentage }} of requests with a server error."

      - alert: TensorgateQueueSlow
        expr: |
          histogram_quantile(0.95, sum by (namespace, job, model, version, le) (
            rate(tensorgate_queue_duration_seconds_bucket[5m])
          )) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests for {{ $labels.model }} v{{ $labels.version }} wait more than 0.25 s. Add replicas."

      - alert: TensorgateFellBackToCpu
        expr: max by (namespace, job, model, version) (tensorgate_model_device{fallback="true"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} v{{ $labels.version }} runs on the CPU of a server with a GPU. Its report says why."

      - alert: TensorgateVersionFailed
        expr: max by (namespace, job, model, version) (tensorgate_model_info{state="failed"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} v{{ $labels.version }} has failed. Its record has the cause."

      - alert: TensorgateVerificationFailed
        expr: min by (namespace, job, model, version) (tensorgate_verification_passed) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The outputs of {{ $labels.model }} v{{ $labels.version }} differ from the reference's."

      - alert: TensorgateReplicasDisagree
        expr: |
          max by (namespace, job, model) (tensorgate_model_default_version)
            != min by (namespace, job, model) (tensorgate_model_default_version)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Replicas serve different default versions of {{ $labels.model }}."

      - alert: TensorgateStoreUnreachable
        expr: tensorgate_store_reachable == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reach its store. Inference goes on, but uploads fail."

      - alert: TensorgateWorkersRestarting
        expr: increase(tensorgate_worker_restarts_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "Serving processes of {{ $labels.instance }} keep dying."

      - alert: TensorgateThrashing
        expr: sum by (namespace, job, instance) (increase(tensorgate_model_early_reloads_total[5m])) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps evicting models that it needs again at once. Raise --memory-budget."

      - alert: TensorgateGpuMemoryFull
        expr: tensorgate_gpu_memory_used_bytes / tensorgate_gpu_memory_total_bytes > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "GPU {{ $labels.gpu }} of {{ $labels.instance }} is {{ $value | humanizePercentage }} full, so the next load may fail."
