"""Whole models in ONNX Runtime's own operators, laid out as its tools write them."""

import numpy as np
import onnx

from tests.cases.graphs import proto


def with_domain(model, domain="com.microsoft"):
    model.opset_import.append(onnx.helper.make_opsetid(domain, 1))
    return model


def _wave(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(-1, 1, shape).astype(np.float32)


def feed_forward():
    """What the transformer optimizer makes of a feed-forward block."""
    text = """(float[batch, sequence, 8] x) => (float[batch, sequence, 8] y) {
        [project] p = com.microsoft.FusedMatMul<alpha=0.5, transB=1>(x, w)
        [activate] g = com.microsoft.BiasGelu(p, bias)
        [norm] y = com.microsoft.SkipLayerNormalization<epsilon=1e-5>(g, x, gamma, bias) }"""
    return with_domain(proto(text, 17, w=_wave(8, 8), bias=_wave(8), gamma=_wave(8, seed=1)))


def decoder(layers=1, opset=21):
    """A language model with weights of four bits and a cache, as Hugging Face's exports have it."""
    sizes = "K=64, bits=4, block_size=32, accuracy_level=4"
    weights = {"table": _wave(50, 64), "gain": 1 + _wave(64) / 4}
    weights |= {"cos": np.cos(3 * _wave(4096, 8)), "sin": np.sin(3 * _wave(4096, 8))}
    weights |= {"axes": np.array([1]), "one": np.array(1)}
    inputs = ["int64[batch, sequence] input_ids", "int64[batch, total] attention_mask"]
    outputs = ["float[batch, sequence, 64] hidden"]
    nodes = """
        kept = ReduceSum(attention_mask, axes)  last = Sub(kept, axes)  places = Cast<to=6>(last)
        sizes = Shape(attention_mask)  length = Gather(sizes, one)  total = Cast<to=6>(length)
        x0 = Gather(table, input_ids)  n0 = SimplifiedLayerNormalization(x0, gain)"""
    for i in range(layers):
        for name, width in ("qkv", 128), ("out", 64):
            bits = np.random.default_rng([i, width]).integers(0, 256, (width, 2, 16), np.uint8)
            weights |= {f"{name}_w{i}": bits, f"{name}_s{i}": _wave(width * 2, seed=i) / 30}
        inputs += [f"float[batch, 2, past, 16] past_{part}{i}" for part in ("key", "value")]
        outputs += [f"float[batch, 2, total, 16] {part}{i}" for part in ("key", "value")]
        nodes += f"""
        qkv{i} = com.microsoft.MatMulNBits<N=128, {sizes}>(n{i}, qkv_w{i}, qkv_s{i})
        a{i}, key{i}, value{i} = com.microsoft.GroupQueryAttention
            <num_heads=4, kv_num_heads=2, do_rotary=1>
            (qkv{i}, "", "", past_key{i}, past_value{i}, places, total, cos, sin)
        o{i} = com.microsoft.MatMulNBits<N=64, {sizes}>(a{i}, out_w{i}, out_s{i})
        n{i + 1}, "", "", x{i + 1} = com.microsoft.SkipSimplifiedLayerNormalization
            <epsilon=1e-5>(x{i}, o{i}, gain)"""
    ports = f"({', '.join(inputs)}) => ({', '.join(outputs)})"
    return with_domain(
        proto(f"{ports} {{ {nodes} hidden = Identity(n{layers}) }}", opset, **weights)
    )
