"""docs/operators.md, from the tables that the support check reads."""

from itertools import pairwise

from docs.generator.markdown import page, table
from engines.support.tables import TABLES, releases
from engines.support.tables.table import FP4, FP8, OLDEST_OPSET, Table
from engines.text import dotted

_ORDER = "FP32", "FP16", "BF16", "INT32", "INT64", "INT8", "UINT8", "BOOL", "INT4", FP8, FP4
_SHORT = {FP8: "FP8", FP4: "FP4"}
_INTRODUCTION = """
What each TensorRT [target](support.md#targets) takes. Only `tensorrt-rtx` has been measured against
its builder; the others are predictions. `cpu` takes what the installed ONNX Runtime has kernels
for, and the DLA has [limits of its own](dla.md).
"""
_RELEASES = """
A server judges by its [installed release](support.md#releases). Without one, `tensorrt-10` and
`tensorrt-11` stand for the newest of their lines, and `orin-10` for 10.3. The `TRT_` operators are
NVIDIA's own, whose limits are not checked.
"""
_LEGEND = """
A cell gives the operator's datatypes, and "same" repeats the cell to its left. A type in *italics*
gets a warning, as NVIDIA's sources disagree on it. The [codes](codes.md#support) under the types
are those of further limits, on such things as attributes and ranks. A standard operator that is
not listed is refused, unless it is [repaired](repairs.md).
"""


def render() -> str:
    targets = [f"`{name}`" for name in TABLES]
    opsets = [f"{OLDEST_OPSET} to {each.newest_opset}" for each in TABLES.values()]
    counts = [str(len(each.operators)) for each in TABLES.values()]
    names = sorted({op for each in TABLES.values() for op in each.operators}, key=str.lower)
    return page(
        "The support matrix",
        "engines/support/tables/",
        _INTRODUCTION,
        table(["", *targets], [["Documented opsets", *opsets], ["Operators", *counts]]),
        "## Releases",
        _RELEASES,
        table(
            ["Release", "Opsets up to", "New operators", "Fewer limits on", "Dropped"], _changes()
        ),
        "## Operators",
        _LEGEND,
        table(["Operator", *targets], map(_row, names)),
    )


def _changes() -> list[list[str]]:
    came = [*releases.OPERATORS_CAME_IN.items(), *releases.EXTENSIONS_CAME_IN.items()]
    lifted = [(op, row.release) for row in releases.LIFTED for op in row.limit.ops.split()]
    columns = came, lifted, list(releases.PLUGINS_WENT_IN.items())
    return [
        [
            dotted(release),
            str(releases.NEWEST_OPSETS.get(release, "")),
            *(", ".join(sorted({op for op, at in column if at == release})) for column in columns),
        ]
        for release in sorted({at for column in columns for _, at in column})
    ]


def _row(op: str) -> list[str]:
    cells = [_cell(each, op) for each in TABLES.values()]
    rest = ["same" if cell == left != "no" else cell for left, cell in pairwise(cells)]
    return [op, cells[0], *rest]


def _cell(target: Table, op: str) -> str:
    if not (operator := target.operators.get(op)):
        return "no"
    taken = sorted({*operator.dtypes, *operator.doubts} & target.dtypes, key=_ORDER.index)
    types = [("*{}*" if t in operator.doubts else "{}").format(_SHORT.get(t, t)) for t in taken]
    codes = sorted({f"`{limit.code}`" for limit in target.limits_of.get(op, [])})
    return "<br>".join(filter(None, [" ".join(types), " ".join(codes)]))
