"""Writes the dashboards and Kubernetes's copy of the alerts: `python -m monitoring.generate`."""

import json
from pathlib import Path
from textwrap import indent

from monitoring import boards

HERE = Path(__file__).parent
RULE_HEADER = """\
# Generated from alerts.yml by `python -m monitoring.generate`.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: tensorgate
spec:
"""


def files():
    """Return the text of each generated file, by its path."""
    alerts = (HERE / "alerts.yml").read_text()
    rule = RULE_HEADER + indent(alerts[alerts.index("groups:") :], "  ")
    return {HERE / "prometheus-rule.yaml": rule} | {
        HERE / "dashboards" / f"{board['uid']}.json": json.dumps(board, indent=2) + "\n"
        for board in (boards.serving(), boards.models(), boards.machines())
    }


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
