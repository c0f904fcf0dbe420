"""What came, or went, with each release of TensorRT since 10.3."""

from dataclasses import dataclass, replace

from engines.support.conditions import layout, misreadings, operators, quantization
from engines.support.limits import Absent, Attribute, Condition, Limit, Rank, Stored
from engines.support.tables.advice import EXPAND
from engines.support.tables.parser import FIXED_SIZES, QDQ
from engines.support.tables.sources import PARSER_CHANGELOG, PARSER_IMPORTERS, PARSER_TABLE
from engines.text import dotted

Release = tuple[int, ...]

OLDEST: Release = (10, 3)
FP4_CAME_IN: Release = (10, 8)
# From the parser's table. That of a release between two of these may name a newer opset.
NEWEST_OPSETS: dict[Release, int] = {OLDEST: 20, (10, 6): 22, (10, 14): 24, (11, 2): 25}


def _by_name(rows: dict[Release, str]) -> dict[str, Release]:
    return {op: release for release, ops in rows.items() for op in ops.split()}


OPERATORS_CAME_IN = _by_name(
    {
        (10, 4): "BlackmanWindow HammingWindow HannWindow",
        (10, 5): "STFT",
        (10, 14): "Attention",
        (10, 15): "RMSNormalization RotaryEmbedding TensorScatter",
        (11, 0): "Swish",
    }
)
# NVIDIA's own operators, which are built into the parser.
EXTENSIONS_CAME_IN = _by_name(
    {
        OLDEST: """TRT_FP8QuantizeLinear TRT_FP8DequantizeLinear TRT_INT4QuantizeLinear
            TRT_INT4DequantizeLinear""",
        (10, 8): "TRT_FP4DynamicQuantize",
        (10, 12): "TRT_MXFP8QuantizeLinear TRT_MXFP8DequantizeLinear TRT_MXFP8DynamicQuantize",
        (
            10,
            15,
        ): """TRT_BlockQuantize TRT_BlockDequantize TRT_DynamicQuantize
            TRT_QuantizedAttention""",
        (11, 0): "TRT_Attention TRT_KVCacheUpdate TRT_MoE",
    }
)
# From the list that init_libnvinfer_plugins registers, in plugin/api/ of NVIDIA/TensorRT.
PLUGINS_WENT_IN = _by_name({(11, 0): "BatchedNMS_TRT BatchedNMSDynamic_TRT"})
PLUGINS = ("EfficientNMS_TRT", "MultiscaleDeformableAttnPlugin_TRT", "ROIAlign_TRT")


@dataclass(frozen=True)
class Lifted:
    """A limit of the releases before this one."""

    release: Release
    limit: Limit

    def with_release(self) -> Limit:
        lifted = f"TensorRT {dotted(self.release)} and later have no such limit."
        return replace(self.limit, fix=f"{self.limit.fix} {lifted}")


# fmt: off
LIFTED = [
    Lifted((10, 4), Stored("Pad", 3, "axes", source=PARSER_CHANGELOG)),
    Lifted((10, 4), Condition(
        "Conv", layout.unstated_kernel_shape, code="unsupported-attribute",
        source=PARSER_IMPORTERS, fix="Give the node its kernel_shape.")),
    Lifted((10, 6), Condition(
        QDQ, quantization.odd_row_of_nibbles, code="unsupported-size", source=PARSER_IMPORTERS,
        fix="Pad the last axis to an even length.")),
    Lifted((10, 7), Stored("Squeeze Unsqueeze", 1, "axes", source=PARSER_CHANGELOG)),
    Lifted((10, 7), Condition(
        QDQ, layout.dynamic_scale, code="needs-static-shape", source=PARSER_IMPORTERS,
        fix=FIXED_SIZES)),
    Lifted((10, 7), Condition(
        "BatchNormalization", operators.mixed_statistics, code="unsupported-dtype",
        source=PARSER_CHANGELOG, fix="Cast all its inputs to FP32, and the result back.")),
    Lifted((10, 8), Stored("CumSum", 1, "axis", source=PARSER_IMPORTERS)),
    Lifted((10, 8), Condition(
        "Pow", operators.integer_exponent, code="unsupported-dtype", source=PARSER_CHANGELOG,
        fix="Cast the exponent to the type of the base.")),
    Lifted((10, 9), Condition(
        "ScatterND", layout.stated_reduction, code="unsupported-attribute",
        source=PARSER_IMPORTERS, fix="Leave the attribute out.")),
    Lifted((10, 9), Condition(
        "GroupNormalization", operators.scales_by_channel, code="unsupported-opset",
        source=PARSER_CHANGELOG, fix=EXPAND)),
    Lifted((10, 10), Attribute(
        "DequantizeLinear", "output_dtype", (0,), source=PARSER_IMPORTERS,
        fix="Store the scale in that type, and leave the attribute out.")),
    Lifted((10, 11), Condition(
        "RandomNormalLike RandomUniformLike", operators.stored_pattern, code="unsupported-input",
        source=PARSER_CHANGELOG, fix="Use RandomNormal or RandomUniform, with that shape.")),
    Lifted((10, 12), Condition(
        "Pow", operators.integer_base, code="unsupported-dtype", source=PARSER_CHANGELOG,
        fix="Multiply the base by itself, or cast it to FP32 and the result back.")),
    Lifted((10, 12), Condition(
        "Einsum", operators.einsum_diagonal, code="unsupported-attribute",
        source=PARSER_CHANGELOG, fix="Pick the diagonal with GatherElements first.")),
    Lifted((10, 12), Condition(
        "Einsum", operators.einsum_broadcast, code="unsupported-size", source=PARSER_CHANGELOG,
        fix="If the build fails, Expand that operand first.")
        .doubted("NVIDIA's sources disagree: the changelog says so, but the C++ header does not.")),
]

# RTX 1.7 has none of these, and the release that lifted them is not known. The table for 11.1 still
# has those of Attention.
DOUBTED_FROM: Release = (11, 2)
LIFTED_BY_RTX: list[Limit] = [
    Condition("GRU", misreadings.misdealt_coefficients, code="ignored-attribute",
              source=PARSER_IMPORTERS,
              fix="Write the layer out with Scan, or use activations without coefficients."),
    Rank("Attention", 4, 4, source=PARSER_TABLE, fix=EXPAND),
    Absent("Attention", 6, "nonpad_kv_seqlen", source=PARSER_TABLE, fix=EXPAND),
]
# fmt: on
