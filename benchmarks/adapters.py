"""Sentences and photographs over HTTP, beside the best loop in process on the same core.

Usage: python -m benchmarks.adapters MODELS PHOTOGRAPHS [--rounds 5] [--seconds 8] [--only text]

MODELS has minilm.onnx and resnet50.onnx. It needs wrk, and downloads the two models' tokenizer and
preprocessor. The sentences are those of Python's own help. Each request has one item.
"""

import argparse
import io
import json
import os
import random
import re
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

import numpy as np
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from PIL import Image
from tokenizers import Tokenizer

from benchmarks.race.peers import LOAD_CORE, SERVER_CORE, start
from benchmarks.race.tables import print_table, spread

CLIENTS = 32
_POST = Path(__file__).parent / "race" / "post.lua"
_MEAN, _STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def session_of(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


class Texts:
    name, batches, kind, output = "minilm", (4, 8, 16, 32), "application/json", "embedding"
    options = {"pooling": "mean", "normalize": True}

    def __init__(self, models, _):
        prose = " ".join(" ".join(topics[key] for key in sorted(topics)).split())
        found = set(re.findall(r"(?<=\. )[A-Z][\w ,;'\"()-]{10,400}\.(?= )", prose))
        self.items = random.Random(0).sample(sorted(found), 256)
        path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json")
        self.files = {"model": models / "minilm.onnx", "tokenizer": Path(path)}
        self._session, self._tokenizer = session_of(self.files["model"]), Tokenizer.from_file(path)
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(512)
        lengths = [len(each) for each in self._tokenizer.encode_batch(self.items)]
        print(f"{min(lengths)} to {max(lengths)} tokens, and {median(lengths):g} at the median")

    def body(self, text):
        tensor = {"name": "text", "datatype": "BYTES", "shape": [1], "data": [text]}
        return json.dumps({"inputs": [tensor]}).encode()

    def in_process(self, batch):
        """All sentences are known in advance, and sorted by their length."""
        rows = [each.ids for each in self._tokenizer.encode_batch_fast(self.items)]
        order, vectors = np.argsort([len(row) for row in rows]), np.empty((len(rows), 384))
        for first in range(0, len(rows), batch):
            chosen = order[first : first + batch]
            ids = np.zeros((len(chosen), len(rows[chosen[-1]])), np.int64)
            for place, index in enumerate(chosen):
                ids[place, : len(rows[index])] = rows[index]
            mask = np.sign(ids)
            feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
            sums = np.einsum("bsw,bs->bw", self._session.run(None, feed)[0], mask.astype("f4"))
            vectors[chosen] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
        return vectors


class Images:
    name, batches, kind, output, options = "resnet50", (1, 4, 8), "image/jpeg", "logits", {}

    def __init__(self, models, photographs):
        self.items = [path.read_bytes() for path in sorted(photographs.glob("*.jpg"))[:48]]
        path = hf_hub_download("microsoft/resnet-50", "preprocessor_config.json")
        self.files = {"model": models / "resnet50.onnx", "preprocessor": Path(path)}
        self._session = session_of(self.files["model"])

    def body(self, file):
        return file

    def in_process(self, batch):
        answers = []
        for first in range(0, len(self.items), batch):
            pixels = np.stack([self._pixels(file) for file in self.items[first : first + batch]])
            answers += [self._session.run(None, {"pixel_values": pixels})[0]]
        return np.concatenate(answers)

    def _pixels(self, file):
        image = Image.open(io.BytesIO(file)).convert("RGB")
        width, height = (int(256 * side / min(image.size)) for side in image.size)
        left, top = (width - 224) // 2, (height - 224) // 2
        image = image.resize((width, height), Image.BICUBIC).crop(
            (left, top, left + 224, top + 224)
        )
        return ((np.asarray(image, np.float32) / 255 - _MEAN) / _STD).transpose(2, 0, 1)


def rate_in_process(work, batch, seconds):
    os.sched_setaffinity(0, {SERVER_CORE})
    items, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        items += len(work.in_process(batch))
    os.sched_setaffinity(0, {LOAD_CORE})
    return items / elapsed


def rate_served(peer, work, requests, seconds):
    command = ["wrk", "-t1", f"-c{CLIENTS}", f"-d{seconds}s", "--timeout=60s", "-s", _POST]
    output = subprocess.check_output([*command, str(peer.http.base_url), "--", *requests])
    load = json.loads(output.splitlines()[-1])
    assert not load["refused"] + load["broken"], load
    peer.wait_until_idle()
    return load["good"] / load["seconds"]


def race(work, folder, rounds, seconds):
    route, requests = f"/v2/models/{work.name}/infer", []
    for index, body in enumerate(map(work.body, work.items)):
        head = f"POST {route} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: {work.kind}\r\n"
        requests.append(path := folder / f"{work.name}-{index}")
        path.write_bytes(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
    trials = [{n: rate_in_process(work, n, 1) for n in work.batches} for _ in range(3)]
    best = max(work.batches, key=lambda n: median(trial[n] for trial in trials))
    with start("tensorgate", []) as peer:
        files = {part: path.read_bytes() for part, path in work.files.items()}
        options = {"wait": True} | work.options
        peer.http.put(f"/api/v1/models/{work.name}", files=files, params=options).raise_for_status()
        ask = partial(peer.http.post, route, headers={"content-type": work.kind})
        answers = [ask(content=work.body(item)).json()["outputs"][0]["data"] for item in work.items]
        np.testing.assert_allclose(answers, work.in_process(best), atol=1e-4)
        pairs = [
            (rate_served(peer, work, requests, seconds), rate_in_process(work, best, seconds))
            for _ in range(rounds)
        ]
    served, bare = (f"{median(rates):.1f}" for rates in zip(*pairs, strict=True))
    return [work.name, served, bare, str(best), spread([ours / theirs for ours, theirs in pairs])]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", type=Path)
    parser.add_argument("photographs", type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=8)
    parser.add_argument("--only", choices=["text", "images"])
    args = parser.parse_args()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    kinds = {"text": [Texts], "images": [Images], None: [Texts, Images]}[args.only]
    with tempfile.TemporaryDirectory() as folder:
        works = (kind(args.models, args.photographs) for kind in kinds)
        rows = [race(work, Path(folder), args.rounds, args.seconds) for work in works]
    print_table(["Model", "Served", "In process", "Its best batch", "Ratio"], rows)


if __name__ == "__main__":
    main()
