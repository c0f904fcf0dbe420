"""Whether a T5 in FP16 writes the tokens that it writes in FP32.

Usage: python benchmarks/fp16_tokens.py TOKENIZER.json FP32.onnx OTHER.onnx ...

Each model takes `input_ids`, `attention_mask` and `decoder_input_ids`, and gives `logits`. The FP32
one decodes greedily on ONNX Runtime. The others, such as what `tensorgate export` wrote, predict
each next token on onnx.reference, which keeps every tensor in its own type. Needs `tokenizers`.
"""

import sys

import numpy as np
import onnxruntime
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from tokenizers import Tokenizer

SENTENCES = [
    "translate English to German: The house is wonderful.",
    "translate English to French: Interest rates rose again in March, and the markets fell.",
    "translate English to Romanian: She walked along the river until it was dark.",
    "summarize: The patient was given two doses of the drug, one in the morning and one at night. "
    "After a week the fever had gone, and the doctors sent him home.",
]
END, MOST_TOKENS = 1, 32


class MatMul(OpRun):
    """Adds up in FP32 and rounds once, as NumPy does, but at the speed of BLAS."""

    op_domain = ""

    def _run(self, a, b):
        return (np.matmul(a, b, dtype=np.float32).astype(a.dtype),)


def feed(source, written):
    ids = np.int64([source])
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "decoder_input_ids": np.int64([[0, *written]]),
    }


def decode(session, source):
    written = []
    while END not in written and len(written) < MOST_TOKENS:
        written.append(int(session.run(None, feed(source, written))[0][0, -1].argmax()))
    return written


def main():
    tokenizer, session = Tokenizer.from_file(sys.argv[1]), onnxruntime.InferenceSession(sys.argv[2])
    sources = [tokenizer.encode(sentence).ids for sentence in SENTENCES]
    wanted = [decode(session, source) for source in sources]
    print(*map(tokenizer.decode, wanted), sep="\n")
    for path in sys.argv[3:]:
        evaluator, leads, errors = ReferenceEvaluator(path, new_ops=[MatMul]), [], []
        for source, tokens in zip(sources, wanted, strict=True):
            inputs = feed(source, tokens[:-1])
            with np.errstate(all="ignore"):
                exact, found = (runner.run(None, inputs)[0][0] for runner in (session, evaluator))
            leads += list(exact.max(-1) - exact[np.arange(len(tokens)), found.argmax(-1)])
            errors.append(np.abs(found - exact).max())
        changed = [lead for lead in leads if lead]
        print(
            f"{path}: {len(leads) - len(changed)} of {len(leads)} tokens. Logits are off by up to "
            f"{np.max(errors):.3f}. A changed token led by up to {max(changed, default=0):.4f}.",
            flush=True,
        )


if __name__ == "__main__":
    main()
