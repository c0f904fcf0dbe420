"""What a build is asked for."""

from engines.records.report import Finding, Placement, Profile, Record, TensorFact


class BuildRequest(Record):
    """Everything besides the model that decides a plan."""

    profiles: list[Profile] = []
    placement: Placement = Placement(policy="gpu")
    # The largest magnitude of each INT8 tensor, for a TensorRT that refuses Q/DQ nodes on a DLA.
    dynamic_ranges: dict[str, float] = {}
    # Each node's operator, for findings.
    operators: dict[str, str] = {}
    # Each node's share of the work, to correct `dla_work_share` if TensorRT moves nodes.
    work: dict[str, float] = {}
    # For each node that a rewrite made or changed, the uploaded node's name and operator.
    origins: dict[str, tuple[str, str]] = {}
    # What the rules infer of each tensor, in the graph's order. The parser has to agree.
    expected: dict[str, TensorFact] = {}

    def as_uploaded(self, findings: list[Finding]) -> list[Finding]:
        """The same findings, on the nodes of the uploaded file."""
        renamed: list[Finding] = []
        for finding in findings:
            node, op = self.origins.get(finding.node or "", (finding.node, finding.op))
            if (moved := finding.model_copy(update={"node": node, "op": op})) not in renamed:
                renamed.append(moved)
        return renamed
