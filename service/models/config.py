"""What a Triton model configuration says about serving a version."""

from engines.report import Record


class ModelConfig(Record):
    """None leaves a choice to the server."""

    max_batch_size: int | None = None  # 0 turns batching off.
    max_queue_size: int | None = None
    timeout_seconds: float | None = None  # In the queue, for requests that give none.
    labels: dict[str, list[str]] = {}  # By output.
