"""Fits a tokenizer or a preprocessor to a graph, or says by name why it does not fit."""

import re
from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from engines.adapters.labels import with_labels
from engines.adapters.preprocessor import read_recipe
from engines.errors import BadOptions
from engines.inputs.generation import index_limits
from engines.profiles import choose_ranges
from engines.profiles.defaults import BATCH, SEQUENCE
from engines.profiles.limits import with_limits
from engines.records.adapters import Adapter, Embedding, Images, Texts, TokenInput
from engines.records.options import Options
from engines.records.report import Finding, Port
from engines.records.signature import Signature
from engines.records.submission import Submission
from engines.records.targets import TARGETS
from engines.rules import Facts
from engines.text import format_shape, quote, quote_all

_ROLES: dict[TokenInput, str] = {
    "mask": r"(encoder_|attention_?|attn_|input_)?masks?",
    "types": r"(token_?|input_)?(type|segment)s?(_?ids)?",
    "positions": r"pos(itions?)?(_?ids)?",
    "ids": r"(input_?|token_?|input_word_)?ids|tokens",
}
_PAD_TOKENS = "[PAD]", "<pad>", "<|pad|>"
_FLOATS = "FP16", "BF16", "FP32", "FP64"
_TOKEN_VECTORS = "last_hidden_state", "token_embeddings"
_NO_LIMIT = 1 << 23
_BYTES_PER_ENTRY = 1024  # Of a loaded tokenizer's vocabulary.
_LEAST_SHARE_OF_TABLE = 0.9


def fit(
    submission: Submission, model: ir.Model, facts: Facts, signature: Signature
) -> tuple[Signature, list[Finding]]:
    """Add the adapter and the labels that the upload asks for. Raises BadOptions."""
    companions, options = submission.companions, submission.options
    findings: list[Finding] = []
    if companions.keys() & {"tokenizer", "preprocessor"}:
        # Samples may still widen these ranges, so the result does not keep them.
        ranges = choose_ranges(model, facts, options, TARGETS["cpu"])
        update = {"profiles": ranges.profiles, "bounded_axes": ranges.given}
        ranged, texts, images = signature.model_copy(update=update), None, None
        if path := companions.get("tokenizer"):
            texts, findings = _fit_texts(path, model, facts, ranged)
        else:
            images = _fit_images(companions["preprocessor"], ranged)
        embedding = _embedding(options, signature.outputs)
        if texts and embedding and embedding.pooling:
            _check_tokens_pooled(embedding, texts, signature)
        adapter = Adapter(texts=texts, images=images, embedding=embedding)
        signature = signature.model_copy(update={"adapter": adapter})
        findings.append(_describe(adapter))
    if path := companions.get("labels"):
        signature = signature.model_copy(update={"outputs": with_labels(signature.outputs, path)})
    return signature, findings


def _fit_texts(
    path: Path, model: ir.Model, facts: Facts, signature: Signature
) -> tuple[Texts, list[Finding]]:
    from engines.adapters.texts import load_tokenizer

    tokenizer, roles = load_tokenizer(path), _token_inputs(signature)
    ids = next(port for port in signature.inputs if roles.get(port.name) == "ids")
    least, most = _token_range(ids, model, facts, signature)
    if most and most <= (special := tokenizer.num_special_tokens_to_add(is_pair=False)):
        raise BadOptions(
            f"Input {quote(ids.name)} takes {most} tokens, and the tokenizer adds {special} of its "
            f"own to each text."
        )
    pad_ids = [(tokenizer.padding or {}).get("pad_id"), *map(tokenizer.token_to_id, _PAD_TOKENS)]
    tables = {
        roles[name]: min(index_limits(value, facts), default=0)
        for value in model.graph.inputs
        if (name := str(value.name)) in roles
    }
    pad_id = next((n for n in pad_ids if n is not None and n < (tables["ids"] or _NO_LIMIT)), None)
    # RoBERTa and its kin count from just after their padding's id, in a table that much longer.
    positions = tables.get("positions", 0) - 2
    if is_shifted := pad_id == 1 and positions > 0 and positions.bit_count() == 1:
        most = min(most or positions, positions)
    lengths = {port.shape[1] for port in signature.inputs if port.shape and port.name in roles}
    symbols = {dim for dim in lengths if isinstance(dim, str)}
    texts = Texts(
        inputs=roles,
        least_tokens=least,
        most_tokens=most,
        pad_id=pad_id,
        first_position=2 if is_shifted else 0,
        token_axes={
            port.name: axes
            for port in signature.outputs
            if (axes := [axis for axis, dim in enumerate(port.shape or ()) if dim in symbols])
        },
        table_bytes=tokenizer.get_vocab_size() * _BYTES_PER_ENTRY,
    )
    return texts, list(
        _vocabulary(tokenizer.get_vocab_size(with_added_tokens=False), tables["ids"])
    )


def _token_inputs(signature: Signature) -> dict[str, TokenInput]:
    roles: dict[str, TokenInput] = {}
    for port in signature.inputs:
        name = port.name.lower().removesuffix(":0")
        fitting = (role for role, pattern in _ROLES.items() if re.fullmatch(pattern, name))
        if role := next(fitting, None):
            roles[port.name] = role
    others = [port for port in signature.inputs if not (port.name in roles or port.optional)]
    if "ids" not in roles.values() and len(others) == 1:
        roles[others.pop().name] = "ids"
    if others or "ids" not in roles.values():
        raise BadOptions(
            f"A tokenizer fills input_ids, attention_mask, token_type_ids and position_ids, but "
            f"the model needs {quote_all(port.name for port in others or signature.inputs)}."
        )
    for port in signature.inputs:
        if role := roles.get(port.name):
            is_number = port.datatype != "BYTES" and (role == "mask" or "INT" in str(port.datatype))
            if len(port.shape or ()) != 2 or not is_number:
                raise _misfit("A tokenizer gives integers of shape [batch, tokens]", port)
            _check_one_row(port, signature)
    return roles


def _token_range(
    ids: Port, model: ir.Model, facts: Facts, signature: Signature
) -> tuple[int, int | None]:
    """A default range is no limit, as a request beyond it is answered."""
    ranges = [profile[ids.name] for profile in signature.profiles]
    least = max(min(each.min[1] for each in ranges), 1)
    assert ids.shape
    if isinstance(ids.shape[1], int) or 1 in signature.bounded_axes.get(ids.name, ()):
        return least, max(each.max[1] for each in ranges)
    dims = (enumerate(port.shape or ()) for port in signature.inputs)
    roles = {
        dim: SEQUENCE._replace(max=_NO_LIMIT) if axis else BATCH
        for each in dims
        for axis, dim in each
        if isinstance(dim, str)
    }
    limited = with_limits(roles, model, facts, [*facts.constraints, *facts.in_subgraphs])
    most = min(role.max for role in limited.values() if role.name == SEQUENCE.name)
    return least, most if most < _NO_LIMIT else None


def _vocabulary(tokens: int, table: int) -> Iterator[Finding]:
    if table and tokens > table:
        raise BadOptions(
            f"The tokenizer has {tokens:,} tokens, but the model knows {table:,}. It is another "
            f"model's."
        )
    if table and tokens < _LEAST_SHARE_OF_TABLE * table:
        yield Finding(
            severity="warning",
            code="small-vocabulary",
            message=f"The tokenizer has {tokens:,} tokens, and the model knows {table:,}.",
            fix="Make sure that the tokenizer is this model's.",
        )


def _fit_images(path: Path, signature: Signature) -> Images:
    recipe = read_recipe(path)
    required = [port for port in signature.inputs if not port.optional]
    mask = next((p for p in required if "mask" in p.name and len(p.shape or ()) == 3), None)
    if len(others := [port for port in required if port is not mask]) != 1:
        raise BadOptions(
            f"A preprocessor fills one input of pixels and a pixel_mask, but the model needs "
            f"{quote_all(port.name for port in required)}."
        )
    shape = (port := others[0]).shape or []
    is_last = len(shape) == 4 and shape[1] not in (1, 3) and shape[3] in (1, 3)
    channels = shape[3 if is_last else 1] if len(shape) == 4 else 0
    if isinstance(channels, int) and channels not in (1, 3):
        raise _misfit(
            "A preprocessor gives [batch, channels, height, width], of 1 or 3 channels", port
        )
    is_raw = port.datatype == "UINT8" and recipe.scale is None and recipe.mean is None
    if not (is_raw or port.datatype in _FLOATS):
        raise _misfit("The preprocessor gives floats", port)
    _check_one_row(port, signature)
    channels = 1 if channels == 1 else 3
    for name, values in ("image_mean", recipe.mean), ("image_std", recipe.std):
        if values is not None and len(values) not in (1, channels):
            raise _misfit(f"The preprocessor's {name} has {len(values)} values", port)
    sizes = shape[1:3] if is_last else shape[2:]
    if made := recipe.fixed_size:
        if any(isinstance(dim, int) and dim != n for dim, n in zip(sizes, made, strict=True)):
            raise _misfit(f"The preprocessor gives {made[0]} x {made[1]} pixels", port)
    elif recipe.size and any(isinstance(dim, int) for dim in sizes):
        raise _misfit("The preprocessor keeps each image's proportions", port)
    return Images(
        input=port.name,
        mask=mask.name if mask else None,
        channels=channels,
        channels_last=is_last,
        recipe=recipe,
    )


def _check_one_row(port: Port, signature: Signature) -> None:
    if (least := min(profile[port.name].min[0] for profile in signature.profiles)) > 1:
        raise BadOptions(
            f"An adapter needs a model that takes a single row, but input {quote(port.name)} takes "
            f"at least {least}. Let its batch be free, or 1."
        )


def _embedding(options: Options, outputs: list[Port]) -> Embedding | None:
    if not (options.pooling or options.normalize):
        return None
    rank = 3 if options.pooling else 2
    fitting = [p.name for p in outputs if p.datatype in _FLOATS and len(p.shape or ()) == rank]
    usual = _TOKEN_VECTORS if options.pooling else ("sentence_embedding", "embedding")
    if len(chosen := [name for name in usual if name in fitting][:1] or fitting) == 1:
        return Embedding(source=chosen[0], pooling=options.pooling, normalize=options.normalize)
    need = "pooling needs one output of shape [batch, tokens, width]"
    if not options.pooling:
        need = "Without pooling, normalize needs one output of shape [batch, width]"
    has = ", ".join(f"{quote(p.name)} {format_shape(p.shape or '?')}" for p in outputs[:5])
    raise BadOptions(f"{need}, or one named {usual[0]}, but the model has {has}.")


def _check_tokens_pooled(embedding: Embedding, texts: Texts, signature: Signature) -> None:
    lengths = {
        port.shape[1] for port in signature.inputs if port.shape and port.name in texts.inputs
    }
    shape = next(port.shape for port in signature.outputs if port.name == embedding.source) or []
    if shape[1] is not None and shape[1] not in lengths:
        raise BadOptions(
            f"pooling needs a vector for each token, as [batch, tokens, width], but "
            f"{quote(embedding.source)} is {format_shape(shape)}."
        )


def _describe(adapter: Adapter) -> Finding:
    message = 'It takes JPEG, PNG and WebP files, as the input "image".'
    if texts := adapter.texts:
        cut = f", and cuts them off at {texts.most_tokens:,} tokens" if texts.most_tokens else ""
        message = f'It takes sentences, as the input "text"{cut}.'
    if embedding := adapter.embedding:
        message += f' Its one output, "embedding", is made of {quote(embedding.source)}.'
    return Finding(severity="note", code="adapter", message=message)


def _misfit(gives: str, port: Port) -> BadOptions:
    shape = "of any shape" if port.shape is None else format_shape(port.shape)
    return BadOptions(f"{gives}, but input {quote(port.name)} is {port.datatype} {shape}.")
