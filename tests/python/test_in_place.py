import numpy as np
import pytest
import torch

import tilejit as tj
from tilejit.torch import Op

STEP = """
dynamic keys
input cache: {}[2, keys, 32]
input ids: i64[1]
input x: f32[2, 1, 32]
output updated = scatter(cache, ids, x, axis=1)
output y = x + row_sum(reshape(cast(updated, f32), [2, 1, -1]))
"""


def test_a_growing_view_of_a_cache_is_updated_with_no_compile_after_prepare() -> None:
    step = tj.Function(STEP.format("f32"), tj.Engine(fallback=False, disk_cache=False))
    cache, x = np.zeros((2, 20, 32), np.float32), np.ones((2, 1, 32), np.float32)
    step.prepare_up_to(cache[:, :16], np.array([0]), x, out=[cache[:, :16], None])
    compiles = step.counters()["compiles"]
    for keys in range(1, 17):
        view = cache[:, :keys]
        updated, y = step(view, np.array([keys - 1]), x, out=[view, None])
        assert updated is view
        assert (y == 1 + 32 * keys).all()
    assert step.counters()["compiles"] == compiles
    assert not cache[:, 16:].any()


@pytest.mark.parametrize("in_place", [False, True])
def test_preparing_a_whole_cache_covers_views_of_its_first_keys(in_place: bool) -> None:
    graph = """
        dynamic keys
        input cache: f32[2, keys, 32]
        input ids: i64[1]
        input x: f32[2, 1, 32]
        output updated = scatter(cache, ids, x, axis=1)
        output y = attention(x, updated, updated)
    """
    step = tj.Function(graph, tj.Engine(fallback=False, disk_cache=False, on_miss="frozen"))
    cache, x = np.ones((2, 20, 32), np.float32), np.ones((2, 1, 32), np.float32)
    step.prepare_up_to(cache, np.array([0]), x, out=[cache, None] if in_place else None)
    for keys in range(1, 21):
        view = cache[:, :keys]
        _, y = step(view, np.array([keys - 1]), x, out=[view if in_place else None, None])
        np.testing.assert_allclose(y, 1, rtol=1e-6)


def test_a_read_only_cache_is_copied_but_not_updated() -> None:
    step = tj.Function(STEP.format("f16"))
    cache, x = np.zeros((2, 3, 32), np.float16), np.ones((2, 1, 32), np.float32)
    cache.flags.writeable = False
    updated, _ = step(cache, np.array([1]), x)
    assert (updated == np.array([0, 1, 0])[:, None]).all()
    with pytest.raises(tj.BadInputError, match="read-only"):
        step(cache, np.array([1]), x, out=[cache, None])
    assert not cache.any()


def test_the_fallback_restores_a_cache_if_memory_then_runs_out() -> None:
    graph = """
        input cache: f32[4, 1, 1]
        input ids: i32[1]
        input rows: f32[1, 1, 1]
        input wide: f32[n]
        output updated = scatter(cache, ids, rows)
        output y = row_max(updated * wide * reshape(wide, [n, 1]))
    """
    cache, rows = np.zeros((4, 1, 1), np.float32), np.ones((1, 1, 1), np.float32)
    step = tj.Function(graph, tj.Engine("eigen"))
    with pytest.raises(tj.OutOfMemoryError):
        step(cache, np.array([2], np.int32), rows, np.ones(1 << 20, np.float32), out=[cache, None])
    assert not cache.any()


def test_a_quantized_cache_is_its_bytes() -> None:
    step = tj.Function(STEP.format("q8_0"))
    cache, x = np.zeros((2, 3, 34), np.uint8), np.full((2, 1, 32), 127, np.float32)
    assert step.infer(cache, np.array([2]), x)[0] == (tj.q8_0, (2, 3, 32))
    copy, _ = step(cache, np.array([2]), x)
    step(cache, np.array([2]), x, out=[cache, None])
    assert cache[1, 2].tolist() == [0x00, 0x3C] + [127] * 32  # A scale of 1, as f16.
    np.testing.assert_array_equal(copy, cache)


@pytest.mark.parametrize(("dtype", "width"), [("f32", 32), ("q8_0", 34)])
@pytest.mark.parametrize("compiled", [False, True])
def test_an_op_updates_its_inputs(dtype: str, width: int, compiled: bool) -> None:
    op = Op(STEP.format(dtype))

    def step(cache: torch.Tensor, ids: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return op(cache, ids, x, out=[cache, None])[1] * 2

    run = torch.compile(step, fullgraph=True, backend="aot_eager") if compiled else step
    cache = torch.zeros(2, 3, width, dtype=torch.float32 if dtype == "f32" else torch.uint8)
    x = torch.full((2, 1, 32), 127.0)
    for keys in (1, 2):
        assert (run(cache, torch.tensor([keys]), x) == 2 * 127 * (1 + 32 * keys)).all()
    assert not cache[:, 0].any()
