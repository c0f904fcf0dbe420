"""Opens an adapter's encoder. Pillow and `tokenizers` are imported only when it is needed."""

from pathlib import Path

from engines.adapters.encoded import Encoder
from engines.records.adapters import MOST_PIXELS
from engines.records.signature import Signature


def open_encoder(
    signature: Signature, tokenizer: Path | None, most_pixels: int = MOST_PIXELS
) -> Encoder:
    adapter, ports = signature.adapter, {port.name: port for port in signature.inputs}
    assert adapter
    if adapter.images:
        from engines.adapters.images import ImageEncoder

        return ImageEncoder(adapter.images, ports, most_pixels)
    from engines.adapters.texts import TextEncoder

    assert adapter.texts
    assert tokenizer
    return TextEncoder(adapter.texts, ports, tokenizer)
