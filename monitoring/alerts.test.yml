# promtool test rules monitoring/alerts.test.yml
# Each case has a series that must fire beside one that must not.
rule_files: [alerts.yml]

tests:
  - name: a server that stays down fires, and one that restarts does not
    interval: 1m
    input_series:
      - {series: 'up{job="tensorgate", instance="a"}', values: 1 0x9}
      - {series: 'up{job="tensorgate", instance="b"}', values: 1 1 1 1 0 0 1x4}
      - {series: 'up{job="other", instance="c"}', values: 0x10}
    alert_rule_test:
      - {alertname: TensorgateMissing, eval_time: 10m, exp_alerts: []}
      - alertname: TensorgateDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, job: tensorgate, instance: a}
            exp_annotations: {summary: a does not answer.}

  - name: having no server at all fires
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    alert_rule_test:
      - {alertname: TensorgateMissing, eval_time: 4m, exp_alerts: []}
      - alertname: TensorgateMissing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: tensorgate}
            exp_annotations: {summary: Prometheus knows of no tensorgate server.}

  - name: many server errors fire, and a few or the client's own do not
    interval: 1m
    input_series:
      - {series: 'tensorgate_requests_total{model="a", version="1", code="200"}', values: 0+90x15}
      - {series: 'tensorgate_requests_total{model="a", version="1", code="503"}', values: 0+10x15}
      - {series: 'tensorgate_requests_total{model="a", version="2", code="200"}', values: 0+49x15}
      - {series: 'tensorgate_requests_total{model="a", version="2", code="400"}', values: 0+50x15}
      - {series: 'tensorgate_requests_total{model="a", version="2", code="500"}', values: 0+1x15}
    alert_rule_test:
      - alertname: TensorgateRequestsFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, model: a, version: "1"}
            exp_annotations: {summary: a v1 answers 10% of requests with a server error.}

  - name: a long wait fires when one request in ten has it, and not for one in a hundred
    interval: 1m
    input_series:
      - {series: 'tensorgate_queue_duration_seconds_bucket{model="a", version="1", le="0.25"}', values: 0+90x20}
      - {series: 'tensorgate_queue_duration_seconds_bucket{model="a", version="1", le="0.5"}', values: 0+100x20}
      - {series: 'tensorgate_queue_duration_seconds_bucket{model="a", version="1", le="+Inf"}', values: 0+100x20}
      - {series: 'tensorgate_queue_duration_seconds_bucket{model="b", version="1", le="0.25"}', values: 0+99x20}
      - {series: 'tensorgate_queue_duration_seconds_bucket{model="b", version="1", le="0.5"}', values: 0+100x20}
      - {series: 'tensorgate_queue_duration_seconds_bucket{model="b", version="1", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: TensorgateQueueSlow
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: a, version: "1"}
            exp_annotations: {summary: Over 5% of requests for a v1 wait more than 0.25 s. Add replicas.}

  - name: a fall back fires once for all replicas, and a model meant for the CPU does not
    interval: 1m
    input_series:
      - {series: 'tensorgate_model_device{instance="x", model="a", version="1", device="cpu", fallback="true"}', values: 1x10}
      - {series: 'tensorgate_model_device{instance="y", model="a", version="1", device="cpu", fallback="true"}', values: 1x10}
      - {series: 'tensorgate_model_device{instance="x", model="b", version="1", device="cpu", fallback="false"}', values: 1x10}
    alert_rule_test:
      - alertname: TensorgateFellBackToCpu
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, model: a, version: "1"}
            exp_annotations: {summary: a v1 runs on the CPU of a server with a GPU. Its report says why.}

  - name: a failed version and wrong numbers fire, and a rejected upload does not
    interval: 1m
    input_series:
      - {series: 'tensorgate_model_info{model="a", version="1", state="failed"}', values: 1x10}
      - {series: 'tensorgate_model_info{model="b", version="1", state="rejected"}', values: 1x10}
      - {series: 'tensorgate_verification_passed{model="c", version="1"}', values: 1x10}
      - {series: 'tensorgate_verification_passed{model="c", version="2"}', values: 0x10}
    alert_rule_test:
      - alertname: TensorgateVersionFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, model: a, version: "1"}
            exp_annotations: {summary: a v1 has failed. Its record has the cause.}
      - alertname: TensorgateVerificationFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, model: c, version: "2"}
            exp_annotations: {summary: The outputs of c v2 differ from the reference's.}

  - name: a replica that never catches up fires, and a slow one or another namespace does not
    interval: 1m
    input_series:
      - {series: 'tensorgate_model_default_version{namespace="n", instance="x", model="a"}', values: 2x40}
      - {series: 'tensorgate_model_default_version{namespace="n", instance="y", model="a"}', values: 1x40}
      - {series: 'tensorgate_model_default_version{namespace="n", instance="x", model="b"}', values: 2x40}
      - {series: 'tensorgate_model_default_version{namespace="n", instance="y", model="b"}', values: 1x10 2x30}
      - {series: 'tensorgate_model_default_version{namespace="o", instance="z", model="b"}', values: 7x40}
    alert_rule_test:
      - alertname: TensorgateReplicasDisagree
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: "n", model: a}
            exp_annotations: {summary: Replicas serve different default versions of a.}

  - name: a lasting outage of the store fires, and a short one does not
    interval: 1m
    input_series:
      - {series: 'tensorgate_store_reachable{instance="a"}', values: 1 0x5}
      - {series: 'tensorgate_store_reachable{instance="b"}', values: 1 1 1 1 0 0 1}
    alert_rule_test:
      - alertname: TensorgateStoreUnreachable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a cannot reach its store. Inference goes on, but uploads fail."}

  - name: repeated restarts fire, and a single one does not
    interval: 1m
    input_series:
      - {series: 'tensorgate_worker_restarts_total{instance="a"}', values: 0+1x15}
      - {series: 'tensorgate_worker_restarts_total{instance="b"}', values: 0x7 1x8}
    alert_rule_test:
      - alertname: TensorgateWorkersRestarting
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: Serving processes of a keep dying.}

  - name: steady reloads fire, and one burst does not
    interval: 1m
    input_series:
      - {series: 'tensorgate_model_early_reloads_total{instance="a", model="m"}', values: 0+2x20}
      - {series: 'tensorgate_model_early_reloads_total{instance="a", model="n"}', values: 0+2x20}
      - {series: 'tensorgate_model_early_reloads_total{instance="b", model="m"}', values: 0x7 50x12}
    alert_rule_test:
      - alertname: TensorgateThrashing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a keeps evicting models that it needs again at once. Raise --memory-budget.}

  - name: only the full GPU fires
    interval: 1m
    input_series:
      - {series: 'tensorgate_gpu_memory_used_bytes{instance="a", gpu="0"}', values: 98x15}
      - {series: 'tensorgate_gpu_memory_total_bytes{instance="a", gpu="0"}', values: 100x15}
      - {series: 'tensorgate_gpu_memory_used_bytes{instance="a", gpu="1"}', values: 90x15}
      - {series: 'tensorgate_gpu_memory_total_bytes{instance="a", gpu="1"}', values: 100x15}
    alert_rule_test:
      - alertname: TensorgateGpuMemoryFull
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, gpu: "0"}
            exp_annotations: {summary: "GPU 0 of a is 98% full, so the next load may fail."}
