"""Checks custom resources, given as JSON on standard input, against their makers' schemas.

It runs under `kserve-python`, and prints each field that is unknown or of the wrong type.
"""

import json
import re
import sys

import kserve.models
import pydantic

# Building the hundreds of models that are not used would take most of the time.
pydantic.BaseModel.model_config["defer_build"] = True

from cloudcoil.models.prometheus_operator import v1 as prometheus_operator  # noqa: E402

PLAIN = {"str": str, "int": int, "bool": bool}


def faults_of_kserve(value, kind, path):
    """Kubernetes's own types, such as a container, are left to its API server."""
    if kind in PLAIN:
        if type(value) is not PLAIN[kind]:
            yield f"{path} is no {kind}"
    elif inner := re.fullmatch(r"list\[(.+)]|dict\(str, (.+)\)", kind):
        for key, item in enumerate(value) if inner[1] else value.items():
            yield from faults_of_kserve(item, inner[1] or inner[2], f"{path}.{key}")
    elif not re.match(r"V1[A-Z]", kind):
        model = getattr(kserve.models, kind)
        kinds = {model.attribute_map[name]: each for name, each in model.openapi_types.items()}
        for key, item in value.items():
            if key in kinds:
                yield from faults_of_kserve(item, kinds[key], f"{path}.{key}")
            else:
                yield f"{path}.{key} is unknown"


def faults(resource):
    (group, version), kind = resource["apiVersion"].split("/"), resource["kind"]
    if group == "serving.kserve.io":
        return list(faults_of_kserve(resource, version.capitalize() + kind, kind))
    try:
        getattr(prometheus_operator, kind).model_validate(resource, extra="forbid")
    except ValueError as error:
        return [".".join(map(str, (kind, *e["loc"]))) + f": {e['msg']}" for e in error.errors()]
    return []


if __name__ == "__main__":
    print(json.dumps([faults(resource) for resource in json.load(sys.stdin)]))
