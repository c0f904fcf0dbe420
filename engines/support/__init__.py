"""What each target accepts, and the findings for what it does not."""

from engines.support.check import check_support, shape_tensor_inputs

__all__ = ["check_support", "shape_tensor_inputs"]
