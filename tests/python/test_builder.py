import pickle
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pytest

import tilejit as tj

ROOT = Path(__file__).resolve().parents[2]


def test_builds_the_same_graph_as_its_text() -> None:
    graph = tj.Graph()
    x = graph.input("x", tj.bf16, [graph.dynamic("tokens"), "hidden"])
    router = graph.weight("router", "bf16", [32, "hidden"])
    inner = graph.dim("inner")
    gate_up = graph.weight("gate_up", tj.bf16, [32, 2 * inner, "hidden"])
    down = graph.weight("down", tj.bf16, [32, "hidden", inner])
    gate, up = tj.slice(gate_up, 0, inner, axis=1), gate_up[:, inner : 2 * inner]
    weights, ids = tj.route(tj.linear(x, router), k=8, renormalize=True)
    rows, groups = tj.dispatch(x, ids, experts=32)
    h = tj.silu(tj.linear(rows, gate, groups=groups)) * tj.linear(rows, up, groups=groups)
    graph.output("y", tj.combine(tj.linear(h, down, groups=groups), groups, weights))

    written = re.sub(' from ".*"', "", tj.Graph.load(ROOT / "examples/granite.tj").text)
    assert graph.text == written
    assert pickle.loads(pickle.dumps(graph)).text == written


@pytest.mark.parametrize(
    "formula",
    [
        lambda a, b: (a + b) * (a - b) / (b * b + 1),
        lambda a, b: (2 - a) + 3 * b + 1 / (abs(a) + 1) + (1 + -b),
        lambda a, b: np.float32(0.5) * a,
        lambda a, b: a @ b,
        lambda a, b: a < b,
        lambda a, b: a <= b,
        lambda a, b: a > b,
        lambda a, b: a >= b,
        lambda a, b: a == b,
        lambda a, b: a != b,
        lambda a, b: a[1:5, ::2] + b[-4:, ..., 1::2],
        lambda a, b: a[..., :3],
    ],
)
def test_operators_mean_what_they_do_in_numpy(formula: Callable[[Any, Any], Any]) -> None:
    graph = tj.Graph()
    graph.output("y", formula(graph.input("a", tj.f32, [6, 6]), graph.input("b", tj.f32, [6, 6])))
    a, b = np.random.default_rng(0).integers(-2, 3, (2, 6, 6)).astype(np.float32)
    np.testing.assert_allclose(tj.Function(graph)(a, b), formula(a, b), rtol=1e-6, strict=True)


@pytest.mark.parametrize("right", [(5, 4), (3, 5, 4), (2, 1, 5, 4)])
def test_the_matmul_operator_broadcasts_batch_axes(right: tuple[int, ...]) -> None:
    random = np.random.default_rng(0)
    a, b = (random.integers(-2, 3, shape).astype(np.float32) for shape in ((2, 3, 6, 5), right))
    graph = tj.Graph()
    graph.output("y", graph.input("a", tj.f32, a.shape) @ graph.input("b", tj.f32, b.shape))
    np.testing.assert_array_equal(tj.Function(graph)(a, b), a @ b, strict=True)


def test_an_optional_result_comes_with_its_argument() -> None:
    graph = tj.Graph()
    x, ids = graph.input("x", tj.f32, [4, 8]), graph.input("ids", tj.i32, [4, 2])
    assert len(tj.dispatch(x, ids, 3)) == 2
    assert len(tj.dispatch(x, ids, 3, scale=graph.input("scale", tj.f32, [4, 1]))) == 3


@pytest.mark.parametrize("dtype", tj.DType)
def test_each_type_is_the_librarys_of_that_name(dtype: tj.DType) -> None:
    graph = tj.Graph()
    graph.weight("w", getattr(tj, dtype.name), [256])
    assert graph.text == f"weight w: {dtype.value}[256]\n"


def test_mistakes_raise_the_librarys_messages() -> None:
    with pytest.raises(tj.BadInputError, match=r"layer\.tj:2:12: .*did you mean 'relu'"):
        tj.Graph("input x: f32[4]\noutput y = rellu(x)", "layer.tj")
    graph = tj.Graph()
    x = graph.input("x", tj.f32, [4, 4])
    with pytest.raises(tj.BadInputError, match="'f33' is not a type"):
        graph.input("z", "f33", [4])
    with pytest.raises(TypeError, match="not ndarray"):
        x + np.ones(4)
    with pytest.raises(TypeError, match=r"tilejit\.where"):
        bool(x > 0)
    with pytest.raises(tj.BadInputError, match="no argument is a value"):
        tj.relu(np.ones(4))
    with pytest.raises(tj.BadInputError, match="not made by this graph"):
        tj.Graph().input("x", tj.f32, [4, 4]) + x
    with pytest.raises(tj.BadInputError, match="too large"):
        tj.Graph().input("x", tj.f32, [2**70])
    with pytest.raises(ValueError, match="did you mean 'softmax'"):
        tj.route(x, 2, score="softmx")
