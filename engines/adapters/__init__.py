"""Lets a model take sentences or image files in place of tensors. No user's code is run.

The serving process imports this folder too, so only `fitting` may import onnx-ir.
"""
