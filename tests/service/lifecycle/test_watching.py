"""The warm-up and the crash log, around real engines."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from engines.backends.onnxruntime.engine import OnnxRuntimeEngine
from engines.records.report import InputRange, Port
from engines.records.signature import Signature
from service.lifecycle.crash_log import CrashLog
from service.lifecycle.warming import warm_up
from tests.cases.graphs import proto

ENDLESS_AT_ZERO = """(int64[n] x) => (int64[n] y) {
    zero = Constant<value = int64 {0}>()
    total = ReduceSum<keepdims = 0>(x)
    on = Equal(total, zero)
    y = Loop("", on, x) <body = step (int64 i, bool go, int64[n] a) => (bool again, int64[n] b) {
        again = Identity(go)
        b = Identity(a)
    }>
}"""
REFUSES_ONE_ROW = "(int64[n] x) => (int64[n] y) { y = Gather(x, second) }"


class Recording(OnnxRuntimeEngine):
    def __init__(self, folder, model):
        onnx.save(model, folder / "model.onnx")
        super().__init__(folder / "model.onnx")
        self.runs = []

    def run(self, inputs, outputs):
        self.runs.append({name: array.shape for name, array in inputs.items()})
        return super().run(inputs, outputs)


def signature(**more):
    x, y = (Port(name=name, datatype="INT64", shape=["n"]) for name in "xy")
    return Signature(inputs=[x], outputs=[y], **more)


@pytest.mark.parametrize("text", [ENDLESS_AT_ZERO, REFUSES_ONE_ROW], ids=["loops", "refuses"])
def test_a_model_that_cannot_take_the_warm_up_serves_all_the_same(tmp_path, text):
    engine = Recording(tmp_path, proto(text, second=np.int64([1, 1])))

    warm_up(engine, signature())

    assert engine.runs == [{"x": (1,)}]
    assert engine.run({"x": np.int64([5, 5])}, ["y"])[0].tolist() == [5, 5]


@pytest.mark.parametrize(("least", "runs"), [(0, [{"x": (1,)}]), (3, [{"x": (3,)}]), (1 << 30, [])])
def test_the_warm_up_is_the_smallest_request_in_range_unless_that_is_huge(tmp_path, least, runs):
    engine = Recording(tmp_path, proto("(int64[n] x) => (int64[n] y) { y = Neg(x) }"))
    bounds = InputRange(min=[least], opt=[1 << 30], max=[1 << 30])

    warm_up(engine, signature(profiles=[{"x": bounds}]))

    assert engine.runs == runs


DYING = """
import ctypes, os, pathlib, resource, signal, sys, threading
from service.lifecycle.crash_log import CrashLog, label_of

resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
crashes, me = CrashLog(pathlib.Path(sys.argv[1])), threading.get_ident()
crashes.leave(crashes.enter(me, label_of("finished", 1, "key")))
crashes.enter(me + 1, label_of("elsewhere", 1, "key"))
own = label_of("naïve name", 2, "key")

def abort_on_a_native_thread():
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    libc.pthread_create(ctypes.byref(thread), None, libc.abort, None)
    libc.pthread_join(thread, None)
"""


@pytest.mark.parametrize(
    ("end", "blamed"),
    [
        ("crashes.enter(me, own); ctypes.string_at(0)", ["naïve name"]),
        ("crashes.enter(me, own); abort_on_a_native_thread()", ["elsewhere", "naïve name"]),
        ("crashes.enter(me + 2, own); os.kill(os.getpid(), signal.SIGABRT)", []),
        ("crashes.accuse(own, 'a cause'); crashes.close()", ["naïve name"]),
        ("crashes.enter(me, own); os.kill(os.getpid(), signal.SIGKILL)", []),
    ],
    ids=[
        "the faulty thread's",
        "all if untraceable",
        "none for a thread of ours that runs no model",
        "the accused",
        "none for a kill",
    ],
)
def test_the_log_of_a_dead_process_is_read_once(tmp_path, end, blamed):
    root = Path(__file__).parents[3]
    subprocess.run([sys.executable, "-c", DYING + end, tmp_path], cwd=root, check=False)
    assert len(list(tmp_path.iterdir())) == 1
    living, heard = CrashLog(tmp_path), []

    for _ in range(2):
        living.read_crashes(lambda name, _: heard.append(name))

    assert sorted(heard) == blamed
    assert len(list(tmp_path.iterdir())) == 1
    living.close()
