"""Turns the parser's errors and the builder's log into findings."""

import re
from collections.abc import Mapping

from engines.backends.tensorrt.layers import Layer, node_named_in
from engines.backends.tensorrt.library import Log, tidy, trt
from engines.backends.tensorrt.plans import BuildRefused
from engines.errors import EngineError, MachineFault, OutOfMemory
from engines.records.report import Finding
from engines.text import quote

_NO_MEMORY = "TensorRT ran out of memory while building. Smaller profiles need less."
# The C++ condition that precedes the parser's own words, in its two styles.
_CONDITION = re.compile(r'^.*&& "(?=.*"$)|^Assertion failed: .*?(?<!:): ', re.DOTALL)
_NO_PLUGIN = re.compile(r"plugin.* not found", re.IGNORECASE)
_PROFILE = re.compile(r"profile|kOPT|kMIN|kMAX", re.IGNORECASE)
_REWRITE = "Export this step with other operators or datatypes."
_REPROFILE = "Give ranges that the graph can take, with dim, the *_shapes options or profiles."


def parse_failure(parser: "trt.OnnxParser", log: Log, operators: Mapping[str, str]) -> EngineError:
    errors = [parser.get_error(index) for index in range(parser.num_errors)]
    if log.out_of_memory or any(e.code() == trt.ErrorCode.MEM_ALLOC_FAILED for e in errors):
        return OutOfMemory(_NO_MEMORY)
    findings = [_parser_finding(error, log, operators) for error in errors]
    return BuildRefused(findings or [_finding("parser-refused", "parser", log.cause)])


def build_failure(log: Log, layers: list[Layer], operators: Mapping[str, str]) -> EngineError:
    if log.out_of_memory:
        return OutOfMemory(_NO_MEMORY)
    if log.cuda_failed:
        return MachineFault(f"CUDA failed during the build: {log.cause}.")
    causes: dict[str | None, str] = {}
    for message in map(tidy, log.errors):
        node = node_named_in(message, layers)
        if node is None and (operation := re.search(r"(\w+) operation", message)):
            node = _only_node(operators, operation[1])
        # Later errors that name no node only echo the first.
        if node or not causes:
            causes.setdefault(node, message)
    skipped = [warning for warning in log.warnings if "Skipping tactic" in warning]
    if skipped and log.no_tactic_is_left:  # Only the warning says why.
        causes[next(iter(causes))] += f". {tidy(skipped[-1])}"
    return BuildRefused(
        [
            _finding("builder-refused", "builder", cause, node, operators.get(node or ""))
            for node, cause in (causes or {None: log.cause}).items()
        ]
    )


def _parser_finding(error: "trt.ParserError", log: Log, operators: Mapping[str, str]) -> Finding:
    if error.func() == "importInput":  # Here `file` holds the input's name.
        cause = f"it cannot take the datatype or the rank of input {quote(error.file())}"
        return _finding("parser-refused", "parser", cause)
    # A few importers do not say which node they were at.
    node = error.node_name() or _only_node(operators, error.func().removeprefix("import"))
    op = error.node_operator() or operators.get(node or "")
    text = error.desc()
    if text.startswith(heading := f"Invalid Node - {node}\n"):
        text = text.removeprefix(heading).partition("\n")[0]
    cause = tidy(_CONDITION.sub("", text).removesuffix('"').replace('" "', "").strip() or text)
    # A layer that TensorRT rejected makes the parser stumble later, with a misleading message.
    if rejected := [m for m in log.errors if node and f"Usage Error ({node}: " in m]:
        cause = tidy(rejected[0]).removeprefix(f"{node}: ")
    elif cause == "false" or _NO_PLUGIN.search(cause):
        cause = "it has no implementation of this operator"
    return _finding("parser-refused", "parser", cause, node, op)


def _only_node(operators: Mapping[str, str], operator: str) -> str | None:
    nodes = [node for node, op in operators.items() if op == operator]
    return nodes[0] if len(nodes) == 1 else None


def _finding(
    code: str, part: str, cause: str, node: str | None = None, op: str | None = None
) -> Finding:
    return Finding(
        severity="error",
        code=code,
        node=node,
        op=op,
        message=f"TensorRT's {part} refuses {'this node' if node else 'the model'}: {cause}.",
        fix=_REPROFILE if _PROFILE.search(cause) else _REWRITE,
    )
