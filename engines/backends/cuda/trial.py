"""A small model whose right answer shows that the provider and its libraries work on a GPU."""

from pathlib import Path

import numpy as np
import onnx.parser

from engines.backends.cuda.failures import sort_error, what_is_missing
from engines.backends.cuda.needs import Needs
from engines.backends.cuda.session import open_session
from engines.backends.machine import Gpu
from engines.backends.onnxruntime.session import session_options
from engines.errors import MachineFault, ModelRefused

# cuDNN, which loads only now, then cuBLAS, then a kernel of the provider's own.
_MODEL = """
<ir_version: 10, opset_import: ["" : 21]>
trial (float[1,8,8,8] x, float[8,8,1,1] w, float[8,8] m) => (float[1,8,8,8] y) {
    convolved = Conv(x, w)
    product = MatMul(convolved, m)
    y = Neg(product)
}
"""


def try_out(gpu: Gpu) -> None:
    """Raise an EngineError unless the GPU gives the right answer."""
    model = onnx.parser.parse_model(_MODEL).SerializeToString()
    options = session_options(model, Path(), threads=1)
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    try:
        session = open_session(model, options, gpu, Needs())
    except ModelRefused as error:  # There was only the CPU, and that is forbidden.
        cause = what_is_missing() or f" {error}"
        raise MachineFault(f"The CUDA provider does not start.{cause}") from None
    # Small whole numbers, so that every order of summing gives the same.
    random = np.random.default_rng(0)
    x, w, m = (random.integers(-3, 4, i.shape).astype(np.float32) for i in session.get_inputs())
    try:
        (y,) = session.run(["y"], {"x": x, "w": w, "m": m})
    except Exception as error:
        raise sort_error(error, MachineFault, "A test model does not run") from None
    finally:
        del session  # A traceback would keep it, and its memory on the GPU.
    if not np.allclose(y, -np.einsum("oc,nchw,wk->nohk", w[:, :, 0, 0], x, m), atol=0.01):
        raise MachineFault(f"A test model gives wrong numbers.{what_is_missing()}")
