"""What an adapter makes of a graph, and which files it refuses."""

import json

import numpy as np
import pytest
import transformers

from engines import pipeline
from engines.adapters.encoders import open_encoder
from engines.errors import BadInput, BadOptions, InputTooLarge
from engines.records.files import ModelFiles
from engines.records.options import Options
from engines.records.submission import Submission
from engines.records.targets import TARGETS
from tests.cases import adapted
from tests.cases.adapted import COLORS, PREPROCESSOR, color_meter, encoder, tokenizer
from tests.cases.graphs import proto


@pytest.fixture
def fit(tmp_path):
    def fit(model, options=None, samples=(), **contents):
        (tmp_path / "m.onnx").write_bytes(model.SerializeToString())
        for name, content in [*contents.items(), *samples]:
            content = json.dumps(content) if isinstance(content, dict) else content
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        submission = Submission(
            files=ModelFiles(tmp_path / "m.onnx"),
            options=Options.parse(options or {}),
            samples=[tmp_path / name for name, _ in samples],
            companions={name: tmp_path / name for name in contents},
        )
        return pipeline.check(submission, TARGETS["cpu"])

    return fit


@pytest.fixture
def tokens(fit, tmp_path):
    def tokens(model, options=None, file=None):
        signature = fit(model, options, tokenizer=file or tokenizer()).graphs.signature
        made = open_encoder(signature, tmp_path / "tokenizer")
        return lambda text: {name: x[0].tolist() for name, x in made.encode(text).inputs.items()}

    return tokens


def lookup(inputs, ids="input_ids", rows=12):
    return proto(
        f"({inputs}) => (y) {{ y = Gather(table, {ids}) }}", table=np.ones((rows, 1), np.float32)
    )


def test_a_text_is_cut_off_at_the_graphs_limit_and_not_at_the_files(tokens):
    ids = tokens(encoder())("cat " * 100_000)["input_ids"]

    assert ids == [2, *[5] * 62, 3]


def test_a_range_lowers_that_limit_and_pads_up_to_its_least(tokens):
    encode = tokens(encoder(), {"dim": "s:5:6:6"})

    assert encode("cat " * 9)["input_ids"] == [2, 5, 5, 5, 5, 3]
    assert encode("cat") == {"input_ids": [2, 5, 3, 0, 0], "attention_mask": [1, 1, 1, 0, 0]}


def test_nothing_is_cut_off_where_the_graph_has_no_limit(tokens):
    encode = tokens(lookup("int64[b, s] input_ids"))

    assert len(encode("cat " * 5000)["input_ids"]) == 5002
    with pytest.raises(InputTooLarge, match="2,000,000 characters"):
        encode("cat " * 500_000)


def test_words_after_a_long_gap_are_still_read(tokens):
    assert tokens(encoder())(f"cat{' ' * 100_000}dog")["input_ids"] == [2, 5, 6, 3]


def test_inputs_are_found_by_their_usual_names_and_get_their_own_types(tokens):
    model = lookup("int32[1, 5] x, bool[1, 5] mask, int64[1, 5] segment_ids, int64[1, 5] pos", "x")

    assert tokens(model)("The cat") == {
        "x": [2, 4, 5, 3, 0],
        "mask": [True, True, True, True, False],
        "segment_ids": [0] * 5,
        "pos": [0, 1, 2, 3, 4],
    }


def test_positions_count_from_two_for_robertas_kind(tokens):
    model = proto(
        "(int64[b, s] input_ids, int64[b, s] position_ids) => (y) { y = Gather(t, position_ids) }",
        t=np.ones((66, 1), np.float32),
    )
    file = json.loads(tokenizer(["[UNK]", "<pad>", *adapted.WORDS[2:]])) | {"padding": None}

    assert tokens(model, file=file)("cat " * 99)["position_ids"] == [*range(2, 66)]


@pytest.mark.download
@pytest.mark.parametrize(
    "name", ["Xenova/all-MiniLM-L6-v2", "FacebookAI/roberta-base", "distilbert/distilgpt2"]
)
def test_real_tokenizers_give_the_tokens_of_transformers(tokens, name):
    from huggingface_hub import hf_hub_download

    try:
        path = hf_hub_download(name, "tokenizer.json")
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {type(error).__name__}")
    theirs = transformers.PreTrainedTokenizerFast(tokenizer_file=path)
    model = lookup("int64[b, s] input_ids", rows=len(theirs))
    with open(path, "rb") as file:  # noqa: PTH123
        encode = tokens(model, {"dim": "s:1:8:40"}, file.read())
    texts = [
        "Hello, World!",
        " naïve  café 🙂\n",
        "[SEP] </s> 東京\x00",
        "Unbelievably long. " * 999,
    ]

    for text in texts:
        assert encode(text)["input_ids"] == theirs(text, truncation=True, max_length=40).input_ids
    if "gpt" in name:
        with pytest.raises(BadInput, match="no tokens"):
            encode("")


@pytest.mark.parametrize(
    "file",
    [
        COLORS,
        "\ufeffred \r\ngreen\r\nblue\r\n\r\n",
        COLORS.encode("utf-16"),
        '["red", "green", "blue"]',
        {"id2label": {"1": "green", "0": "red", "2": "blue"}, "hidden_size": 8},
    ],
)
def test_labels_are_read_as_people_save_them(fit, file):
    (scores,) = fit(color_meter(), labels=file).graphs.signature.outputs

    assert scores.labels == ["red", "green", "blue"]


def test_a_tokenizer_of_few_tokens_gets_a_warning(fit):
    report = fit(lookup("int64[b, s] input_ids", rows=100), tokenizer=tokenizer()).report

    assert [each.code for each in report.findings if each.severity == "warning"] == [
        "small-vocabulary"
    ]


def test_ranges_cover_the_images_that_are_samples(fit):
    model = proto("(float[n, 3, h, w] x) => (y) { y = GlobalAveragePool(x) }")
    samples = [("wide.jpg", adapted.plain("red", "JPEG", (2500, 40)))]

    report = fit(model, samples=samples, preprocessor=PREPROCESSOR | {"do_resize": False}).report

    assert max(profile["x"].max[3] for profile in report.profiles) >= 2500


TEXT, IMAGE = {"tokenizer": tokenizer()}, {"preprocessor": PREPROCESSOR}


@pytest.mark.parametrize(
    ("model", "given", "words"),
    [
        (encoder(), TEXT | IMAGE, "either a tokenizer or a preprocessor"),
        (encoder(), {"options": {"pooling": "mean"}}, "need a tokenizer or a preprocessor"),
        (
            encoder(),
            TEXT | {"options": {"normalize": True}},
            'but the model has "hidden" [b, s, 4]',
        ),
        (encoder(), {"tokenizer": "the\ncat\n"}, "must be a Hugging Face tokenizer.json"),
        (encoder(), {"tokenizer": b"\n\x0e\xf3\x80"}, "must be text in UTF-8"),
        (encoder(), TEXT | {"samples": [("a.txt", "\n \n")]}, '"a.txt": Expected from 1 to'),
        (
            proto(
                "(int64[b, s] ids) => (y) { x = Gather(t, ids) y = Transpose<perm=[0,2,1]>(x) }",
                t=adapted.TABLE,
            ),
            TEXT | {"options": {"pooling": "mean"}},
            'a vector for each token, as [batch, tokens, width], but "y" is [b, 4, s]',
        ),
        (encoder(), IMAGE, 'the model needs "input_ids", "attention_mask"'),
        (lookup("int64[b, s] input_ids", rows=5), TEXT, "12 tokens, but the model knows 5"),
        (
            lookup("int64[b, s] input_ids, int64[b, t] decoder_input_ids"),
            TEXT,
            '"decoder_input_ids"',
        ),
        (color_meter(), TEXT, 'input "pixels" is FP32 [n, 3, 8, 8]'),
        (color_meter(), {"preprocessor": PREPROCESSOR | {"size": 9}}, "gives 9 x 9 pixels"),
        (
            color_meter(),
            {"preprocessor": PREPROCESSOR | {"size": {"shortest_edge": 8}}},
            "keeps each image's proportions",
        ),
        (
            color_meter(),
            {"preprocessor": PREPROCESSOR | {"image_mean": [0, 0]}},
            "image_mean has 2",
        ),
        (color_meter(4), IMAGE, "takes at least 4"),
        (color_meter(), IMAGE | {"options": {"pooling": "cls"}}, "pooling needs one output"),
        (color_meter(), IMAGE | {"samples": [("a.jpg", b"GIF89a")]}, '"a.jpg": The image must be'),
        (color_meter(), {"samples": [("a.png", adapted.plain("red"))]}, "need a preprocessor"),
        (color_meter(), {"labels": "none\n" + COLORS}, "4 labels, but no output has a row of as m"),
        (color_meter(), {"labels": {"id2label": {"1": "a"}}}, "counts from 0"),
        (color_meter(), {"labels": "\n"}, "is empty"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(fit, model, given, words):
    with pytest.raises(BadOptions) as refusal:
        fit(model, **given)

    assert words in str(refusal.value)
