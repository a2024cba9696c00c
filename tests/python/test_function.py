import gc
import json
import logging
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import pytest

import tilejit as tj

ROOT = Path(__file__).resolve().parents[2]
LINEAR = "dynamic t\ninput x: f32[t, k]\nweight w: f32[n, k]\noutput y = linear(x, w)"
EXPERTS = """
dynamic t
input x: f32[t, 64]
input ids: i32[t, 1]
weight w: f32[3, 128, 64]
rows, groups = dispatch(x, ids, experts=3)
output y = combine(linear(rows, w, groups=groups), groups)
"""


def whole(*shape: int) -> Any:
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(np.float32)


def test_reads_and_writes_arrays_where_they_lie(tmp_path: Path) -> None:
    np.save(tmp_path / "w.npy", whole(5, 16))
    w = np.load(tmp_path / "w.npy", mmap_mode="r")
    x, wide = whole(16, 7).T, np.zeros((7, 10), np.float32)
    out = wide[:, ::2]
    assert tj.Function(LINEAR)(x, w=w, out=out) is out
    np.testing.assert_array_equal(wide[:, ::2], x @ w.T)
    assert not wide[:, 1::2].any()


def test_copies_no_input() -> None:
    x = whole(4, 4)
    # The library can find this overlap only if it was given the arrays' own memory.
    with pytest.raises(tj.BadInputError, match="overlap"):
        tj.Function(LINEAR)(x.T, whole(4, 4), out=x)


def test_gives_several_outputs_and_their_types() -> None:
    best = tj.Function("dynamic t\ninput x: f16[t, 4]\nv, i = topk(x, k=2)\noutput v, i")
    x = np.array([[1, 4, 2, 3]], np.float16)
    assert (best.inputs, best.outputs) == (("x",), ("v", "i"))
    assert best.infer(x) == [(tj.f16, (1, 2)), (tj.i32, (1, 2))]
    assert [output.tolist() for output in best(x)] == [[[4, 3]], [[1, 3]]]
    assert [output.shape for output in best(x[:0])] == [(0, 2), (0, 2)]


def test_takes_and_gives_bfloat16() -> None:
    x = whole(3, 8).astype(ml_dtypes.bfloat16)
    y = tj.Function("input x: bf16[3, 8]\noutput y = x * 2")(x)
    assert y.dtype == x.dtype
    np.testing.assert_array_equal(y.astype(np.float32), whole(3, 8) * 2)


def test_takes_a_list_of_experts_and_packs_them() -> None:
    layer = tj.Function(EXPERTS)
    x, ids, w = whole(40, 64), np.arange(40, dtype=np.int32)[:, None] % 3, whole(3, 128, 64)
    expected = np.einsum("tk,tnk->tn", x, w[ids[:, 0]])
    np.testing.assert_array_equal(layer(x, ids, [expert.copy() for expert in w]), expected)
    assert layer.expert_rows() == [14, 13, 13]

    packed = layer.pack(x, ids, w)
    assert packed[0] is x
    assert isinstance(packed[2], tj.Packed)
    assert not np.array_equal(packed[2].storage, w)
    np.testing.assert_array_equal(layer(*packed), expected)
    np.testing.assert_array_equal(layer(*layer.pack(x, ids, list(w))), expected)
    with pytest.raises(tj.BadInputError, match="'w': item 1 differs"):
        layer(x, ids, [w[0], w[1, :9], w[2]])


def test_reads_bytes_as_the_blocks_of_a_quantized_type() -> None:
    blocks = np.zeros((5, 2), [("scale", "f2"), ("codes", "i1", 32)])
    blocks["scale"], blocks["codes"] = [0.5, 2], whole(5, 2, 32)
    w = (blocks["codes"] * blocks["scale"][..., None]).reshape(5, 64)
    layer = tj.Function("input x: f32[3, 64]\nweight w: q8_0[n, 64]\noutput y = linear(x, w)")
    stored = blocks.view(np.uint8)
    np.testing.assert_array_equal(layer(whole(3, 64), stored), whole(3, 64) @ w.T)
    np.testing.assert_array_equal(layer(whole(3, 64), stored[::2]), whole(3, 64) @ w[::2].T)
    with pytest.raises(tj.BadInputError, match="blocks of 34 bytes"):
        layer(whole(3, 64), stored[:, :64])


def test_packs_the_blocks_of_a_quantized_type() -> None:
    blocks = np.zeros((32, 2), [("scale", "f2"), ("codes", "i1", 32)])
    blocks["scale"], blocks["codes"] = [0.5, 2], whole(32, 2, 32)
    w = (blocks["codes"] * blocks["scale"][..., None]).reshape(32, 64)
    layer = tj.Function("input x: f32[3, 64]\nweight w: q8_0[32, 64]\noutput y = linear(x, w)")
    x, packed = layer.pack(whole(3, 64), blocks.view(np.uint8))
    assert isinstance(packed, tj.Packed)
    np.testing.assert_array_equal(layer(x, packed), x @ w.T)


def test_blocks_have_the_sizes_that_the_manual_gives() -> None:
    rows = re.findall(
        r"^\| `(\w+)` \| (\d+) \| (\d+)", (ROOT / "docs/formats.md").read_text(), re.M
    )
    assert {name: (int(values), int(size)) for name, values, size in rows} == tj.dtypes.BLOCKS


@pytest.mark.parametrize(
    ("x", "error", "message"),
    [
        (whole(2, 9), tj.BadInputError, r"'w' has shape \[4, 8\], but the graph declares"),
        (whole(2, 8).astype(np.float16), tj.BadInputError, "convert the tensor to f32"),
        (whole(2, 8).astype(np.float64), tj.RefusedError, "'x': .* 64 bits"),
        (whole(2, 8).astype(">f4"), tj.BadInputError, "'x' .* byte order"),
        (whole(2, 8)[::-1], tj.Error, "'x' .*negative"),
        (np.zeros((), np.float32), tj.BadInputError, "'x' has rank 0"),
        ("text", tj.BadInputError, "'x' is a str"),
        (None, tj.BadInputError, "'x' is None"),
    ],
)
def test_bad_input_raises_and_leaves_the_output(
    x: Any, error: type[Exception], message: str
) -> None:
    out = np.ones((2, 4), np.float32)
    with pytest.raises(error, match=message):
        tj.Function(LINEAR)(x, whole(4, 8), out=out)
    assert out.all()


def test_names_a_wrong_call() -> None:
    layer, x = tj.Function(LINEAR), whole(2, 2)
    with pytest.raises(
        tj.BadInputError, match="takes x, w, but the call gives 1 by position and v"
    ):
        layer(x, v=x)
    with pytest.raises(tj.BadInputError, match="'y' is read-only"):
        layer(x, x, out=np.broadcast_to(whole(2, 2), (2, 2)))
    with pytest.raises(tj.BadInputError, match="a2a3-sim"):
        tj.Engine("gpu")


def test_releases_the_gil_while_it_runs() -> None:
    layer, x = tj.Function(LINEAR, tj.Engine(threads=1)), whole(1024, 1024)
    out = np.full_like(x, np.nan)
    layer.prepare(x, x)

    # Each read of a pair is one step under the GIL, so only a call that lets go of it can be seen.
    corners, deadline, seen = out[::1023, ::1023], time.monotonic() + 60, False
    while not seen and time.monotonic() < deadline:
        out.fill(np.nan)
        call = threading.Thread(target=layer, args=(x, x), kwargs={"out": out})
        call.start()
        while call.is_alive() and not seen:
            (first, _), (_, last) = corners.tolist()
            seen = np.isnan(first) != np.isnan(last)
        call.join()
    assert seen


def test_serves_many_threads_and_counts_them_all() -> None:
    before, layer, w = tj.stats(), tj.Function(LINEAR), whole(8, 8)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda rows, run=layer: run(whole(rows, 8), w), range(1, 101)))
    for rows, y in enumerate(results, start=1):
        np.testing.assert_array_equal(y, whole(rows, 8) @ w.T)
    assert layer.counters()["target"] == "cpu"
    del layer
    gc.collect()
    assert tj.stats()["calls"] - before["calls"] == 100
    assert tj.stats()["launches"] - before["launches"] >= 100


def test_warms_up_from_what_another_engine_recorded(caplog: pytest.LogCaptureFixture) -> None:
    recorder, x = tj.Engine(record=True, disk_cache=False, trace_events=9), whole(4, 4)
    layer = tj.Function(LINEAR, recorder, name="lm_head")
    layer(x, x)
    assert 'graph="lm_head"' in recorder.metrics()
    assert json.loads(recorder.trace())["traceEvents"]

    server = tj.Engine(on_miss="frozen", disk_cache=False)
    cold = tj.Function(LINEAR, server)
    with caplog.at_level(logging.WARNING, "tilejit"):
        cold(x, x)
    assert cold.counters()["fallbacks"] == 1
    assert cold.counters()["fallback_reason"] in caplog.text
    assert server.warm(recorder.recorded())["compiles"] == 1
    cold(x, x)
    assert cold.counters()["target"] == "cpu"


def test_the_readme_example_runs_without_pytorch() -> None:
    (example,) = re.findall(
        r"```python\n(import numpy.*?)```", (ROOT / "README.md").read_text(), re.S
    )
    checked = example + "import sys; assert 'torch' not in sys.modules"
    assert "(5, 64)" in subprocess.check_output([sys.executable, "-c", checked], text=True)


def test_is_the_tool_too() -> None:
    tool = [sys.executable, "-m", "tilejit"]
    assert subprocess.check_output([*tool, "--version"], text=True).strip() == tj.__version__
    assert subprocess.run([*tool, "run", "absent.tj"], capture_output=True).returncode == 2
