"""Starts the Triton of the nvidia-pytriton wheel, and is also the model.py of each of its models.

That wheel has only the Python backend, so ONNX Runtime runs in that backend's own process.

Usage: triton.py PORT MODELS [--grpc-port=PORT]
"""

import os
import shutil
import sys
import sysconfig
from pathlib import Path
from typing import Any

import numpy as np

# max_batch_size, and the dims of the input and of the output.
SHAPES = {
    "tiny": (0, [1, 16], [1, 16]),
    "mlp": (32, [256], [10]),
    "image": (0, [1, 3, 224, 224], [1, 3, 1, 1]),
}


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        import onnxruntime as ort
        import triton_python_backend_utils

        options = ort.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        path = str(Path(arguments["model_repository"], "model.onnx"))
        self.session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.triton = triton_python_backend_utils

    def execute(self, requests: list[Any]) -> list[Any]:
        triton = self.triton
        xs = [triton.get_input_tensor_by_name(request, "x").as_numpy() for request in requests]
        if len(xs) == 1:
            ys = self.session.run(None, {"x": xs[0]})
        else:
            (y,) = self.session.run(None, {"x": np.concatenate(xs)})
            ys = np.split(y, np.cumsum([len(x) for x in xs[:-1]]))
        return [triton.InferenceResponse([triton.Tensor("y", y)]) for y in ys]


def main(port: str, models: str, grpc: str = "") -> None:
    home = Path(sysconfig.get_path("purelib"), "pytriton/tritonserver")
    stub = home / "backends/python/triton_python_backend_stub"
    if not stub.exists():  # The wheel has one for each Python, and picks none.
        stub.symlink_to(home / "python_backend_stubs" / sysconfig.get_python_version() / stub.name)
    repository = Path(models, "repository")
    for name, (batch, x_dims, y_dims) in SHAPES.items():
        (repository / name / "1").mkdir(parents=True)
        shutil.copy(__file__, repository / name / "1/model.py")
        shutil.copy(Path(models, f"{name}.onnx"), repository / name / "model.onnx")
        (repository / name / "config.pbtxt").write_text(
            f'backend: "python"\nmax_batch_size: {batch}\n'
            f'input {{ name: "x" data_type: TYPE_FP32 dims: {x_dims} }}\n'
            f'output {{ name: "y" data_type: TYPE_FP32 dims: {y_dims} }}\n'
            "instance_group { kind: KIND_CPU count: 1 }\n" + "dynamic_batching {}\n" * bool(batch)
        )
    # The stub takes its packages from the first python on the PATH.
    os.environ["PATH"] = f"{sys.prefix}/bin:{os.environ['PATH']}"
    os.environ["LD_LIBRARY_PATH"] = sysconfig.get_config_var("LIBDIR")
    os.execl(
        home / "bin/tritonserver",
        "tritonserver",
        f"--model-repository={repository}",
        f"--backend-directory={home / 'backends'}",
        "--disable-auto-complete-config",
        "--http-address=127.0.0.1",
        f"--http-port={port}",
        "--http-thread-count=1",  # It has one core.
        *([grpc, "--grpc-address=127.0.0.1"] if grpc else ["--allow-grpc=false"]),
        "--allow-metrics=false",
        "--exit-timeout-secs=7",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
