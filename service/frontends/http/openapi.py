"""The parts of the OpenAPI document that FastAPI cannot see: bodies read raw, and the fast path."""

from typing import Any

import msgspec

from engines.records.options import IN_JSON, REPEATABLE, Options, Shown
from service.protocol.messages import InferenceRequest

_BYTES = {"type": "string", "format": "binary"}
_JSON_LENGTH = "Inference-Header-Content-Length"


def _option_parameters() -> list[dict[str, Any]]:
    schemas = Options.model_json_schema()["properties"]
    for name, field in Options.model_fields.items():
        if name in IN_JSON:
            schemas[name] = {"type": "string", "description": f"{field.description} As JSON."}
        elif (choices := Shown.of(field).choices) and name not in REPEATABLE:
            schemas[name]["enum"] = list(choices)
    return [{"name": name, "in": "query", "schema": schema} for name, schema in schemas.items()]


MODEL_BODY = {
    "parameters": _option_parameters(),
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _BYTES},
            "multipart/form-data": {
                "schema": {
                    "type": "object",
                    "required": ["model"],
                    "properties": {
                        "model": _BYTES,
                        "data": {"type": "array", "items": _BYTES},
                        "options": {"type": "string", "description": "The options, as JSON."},
                        "sample": {
                            "type": "array",
                            "items": _BYTES,
                            "description": "Real inputs: .npz or .npy, or else images or lines.",
                        },
                        "tokenizer": _BYTES | {"description": "A tokenizer.json, to take text."},
                        "preprocessor": _BYTES
                        | {"description": "A preprocessor_config.json, to take images."},
                        "labels": _BYTES | {"description": "The classes' names, one a line."},
                    },
                }
            },
        },
    },
}


class OutputTensor(msgspec.Struct):
    """Has either `data`, flat, or the `binary_data_size` of its block among its parameters."""

    name: str
    datatype: str
    shape: list[int]
    parameters: dict[str, int] | msgspec.UnsetType = msgspec.UNSET
    data: list[float | bool | str] | msgspec.UnsetType = msgspec.UNSET


class InferenceResponse(msgspec.Struct):
    model_name: str
    model_version: str
    outputs: list[OutputTensor]
    id: str | msgspec.UnsetType = msgspec.UNSET


def add_inference(document: dict[str, Any]) -> None:
    (request, response), schemas = msgspec.json.schema_components(
        [InferenceRequest, InferenceResponse], ref_template="#/components/schemas/{name}"
    )
    document["components"]["schemas"].update(schemas)
    errors = document["paths"]["/v2"]["get"]["responses"]["default"]
    header = {
        "name": _JSON_LENGTH,
        "in": "header",
        "description": "The length of the JSON, where binary tensors follow it. It counts "
        "uncompressed bytes. With 0, the body is the bytes of the model's only input.",
        "schema": {"type": "integer", "minimum": 0},
    }
    encoding = {
        "name": "Content-Encoding",
        "in": "header",
        "description": "How the whole body is compressed. Accept-Encoding asks for the same back.",
        "schema": {"type": "string", "enum": ["identity", "gzip", "deflate"]},
    }
    routes = {
        "infer": ("/v2/models/{name}/infer", ["name"]),
        "infer_version": ("/v2/models/{name}/versions/{version}/infer", ["name", "version"]),
    }
    for operation, (path, names) in routes.items():
        in_path = [
            {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
            for name in names
        ]
        document["paths"][path] = {
            "post": {
                "tags": ["Open Inference Protocol"],
                "summary": operation.replace("_", " ").title(),
                "operationId": operation,
                "parameters": [*in_path, header, encoding],
                "requestBody": {"required": True, "content": _json_or_binary(request)},
                "responses": {
                    "200": {
                        "description": "The outputs.",
                        "headers": {
                            _JSON_LENGTH: {
                                "description": "Sent with binary outputs.",
                                "schema": {"type": "integer"},
                            }
                        },
                        "content": _json_or_binary(response),
                    },
                    "default": errors,
                },
            }
        }


def _json_or_binary(schema: dict[str, Any]) -> dict[str, Any]:
    return {"application/json": {"schema": schema}, "application/octet-stream": {"schema": _BYTES}}
