"""The parts of the vLLM plug-in that need no vLLM. ./dev check-vllm has the rest."""

import gc
import pkgutil
import subprocess
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
import torch
from torch.nn import functional

import tilejit as tj
from comparisons import counted, errors
from tilejit._quantized import from_floats
from tilejit.vllm import KNOWN_RELEASES, _schemes, register
from tilejit.vllm._graphs import Activation, Projection, Router, experts_layer, linear_layer
from tilejit.vllm._layers import zeros

EXPERTS, HIDDEN, INNER, TOKENS = 4, 64, 128, 5


def test_is_declared_and_loads_nothing_while_it_is_off(monkeypatch: pytest.MonkeyPatch) -> None:
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert (
        pkgutil.resolve_name(project["entry-points"]["vllm.general_plugins"]["tilejit"]) is register
    )
    monkeypatch.delenv("TILEJIT_VLLM", raising=False)
    program = (
        "import sys, tilejit.vllm as it; it.register(); print({'torch', 'vllm'} & {*sys.modules})"
    )
    printed = subprocess.check_output([sys.executable, "-c", program], stderr=subprocess.STDOUT)
    assert printed == b"set()\n"


@pytest.mark.parametrize(
    ("setting", "version", "device", "reason"),
    [
        ("yes", f"{KNOWN_RELEASES[0]}.0", "cpu", "set it to 1 or 0"),
        ("1", "0.99.1+cpu", "cpu", "and this is 0.99.1+cpu"),
        ("1", f"{KNOWN_RELEASES[0]}.1", "cuda", "this one is for cuda"),
    ],
)
def test_says_why_it_stays_off(
    monkeypatch: pytest.MonkeyPatch,
    caplog: pytest.LogCaptureFixture,
    setting: str,
    version: str,
    device: str,
    reason: str,
) -> None:
    platform = SimpleNamespace(is_cpu=lambda: device == "cpu", device_name=device)
    monkeypatch.setitem(sys.modules, "vllm", SimpleNamespace(__version__=version))
    monkeypatch.setitem(sys.modules, "vllm.platforms", SimpleNamespace(current_platform=platform))
    monkeypatch.setenv("TILEJIT_VLLM", setting)
    register()
    assert reason in caplog.text


class Experts:
    """Large enough values that every clamp acts."""

    def __init__(self, parts: int = 2) -> None:
        torch.manual_seed(0)
        self.inward = torch.randn(parts, EXPERTS, INNER, HIDDEN)
        self.down = torch.randn(EXPERTS, HIDDEN, INNER)
        self.bias = torch.randn(EXPERTS, HIDDEN) * 100
        self.x = torch.randn(TOKENS, HIDDEN)
        self.shares, self.ids = torch.rand(TOKENS, EXPERTS).topk(2)

    def layer(self, activation: Activation, k: int = 2, **options: Any) -> Any:
        inward = [Projection(from_floats(it.clone())) for it in self.inward]
        down = Projection(from_floats(self.down.clone()), self.bias)
        return experts_layer(
            inward, down, activation, dtype=torch.float32, max_tokens=16, k=k, **options
        )

    def expected(self, activate: Callable[..., Any], x: Any, shares: Any, ids: Any) -> Any:
        inner = activate(*torch.einsum("ptkih,th->ptki", self.inward[:, ids], x))
        out = torch.einsum("tkhi,tki->tkh", self.down[ids], inner) + self.bias[ids]
        return (out * (shares * (ids >= 0))[..., None]).sum(1)


def swiglu(g: Any, u: Any) -> Any:
    return functional.silu(g) * u


def clamped(limit: float, alpha: float, beta: float) -> Callable[..., Any]:
    def activate(g: Any, u: Any) -> Any:
        return functional.silu(g.clamp(max=limit) * alpha) / alpha * (u.clamp(-limit, limit) + beta)

    return activate


@pytest.mark.parametrize(
    ("activation", "activate"),
    [
        (Activation("gelu_tanh"), lambda g, u: functional.gelu(g, approximate="tanh") * u),
        (Activation("silu", limit=3), clamped(3, 1, 0)),
        (Activation("swigluoai_uninterleave", 5, 1.5, 0.5), clamped(5, 1.5, 0.5)),
        (Activation("swiglustep"), lambda g, u: functional.silu(g).clamp(max=7) * u.clamp(-7, 7)),
        (Activation("relu2_no_mul"), lambda u: u.relu().square()),
    ],
)
def test_activations(activation: Activation, activate: Callable[..., Any]) -> None:
    experts = Experts(parts=1 if activation.name.endswith("no_mul") else 2)
    inputs = experts.x, experts.shares, experts.ids.int()
    assert (
        errors(experts.layer(activation)(*inputs), experts.expected(activate, *inputs)).max() < 1e-5
    )


def test_routes_among_all_experts_and_runs_those_of_its_map() -> None:
    experts = Experts()
    expert_map = torch.tensor([-1, 2, 0, -1, 3, 1], dtype=torch.int32)
    logits = torch.randn(TOKENS, 6)
    layer = experts.layer(Activation("silu"), k=3, router=Router(6), expert_map=expert_map)
    shares, ids = logits.softmax(-1).topk(3)
    assert (expert_map[ids] < 0).any()
    expected = experts.expected(swiglu, experts.x, shares, expert_map[ids])
    assert errors(layer(experts.x, logits), expected).max() < 1e-5


def test_zeros_for_a_large_weight_outlive_their_making() -> None:
    weight = zeros((3, 1024, 1024), torch.bfloat16)
    gc.collect()
    weight[2, 5] += 2
    assert (weight.shape, weight.dtype, weight.sum()) == ((3, 1024, 1024), torch.bfloat16, 2048)


def test_weighs_the_input() -> None:
    experts = Experts()
    x, shares, ids = experts.x, experts.shares[:, :1], experts.ids[:, :1].int()
    layer = experts.layer(Activation("silu"), k=1, weighs_input=True)
    assert errors(layer(x, shares, ids), experts.expected(swiglu, x * shares, 1, ids)).max() < 1e-5


def test_packs_in_place_and_compiles_at_load() -> None:
    stored = torch.randn(INNER, HIDDEN)
    weight = stored.clone()
    layer = linear_layer([from_floats(stored)], dtype=torch.float32, max_tokens=20)
    assert not torch.equal(stored, weight)
    before = tj.stats()
    for tokens in 1, 2, 20:
        x = torch.randn(HIDDEN, tokens).T
        assert errors(layer(x), x @ weight.T).max() < 1e-5
    assert all(tj.stats()[it] == before[it] for it in ("compiles", "cache_hits"))
    stored.zero_()
    assert not layer(x).any()


def test_compiled_code_serves_any_layer_and_any_count_of_tokens() -> None:
    weights = torch.randn(2, INNER, HIDDEN)
    layers = [linear_layer([from_floats(w.clone())], dtype=w.dtype, max_tokens=16) for w in weights]
    graphs = []

    def keep(graph: Any, inputs: Any) -> Any:
        graphs.append(graph)
        return graph

    compiled = torch.compile(lambda f, x: f(x) + 1, fullgraph=True, dynamic=True, backend=keep)
    for layer, weight, tokens in zip(layers, weights, (3, 7), strict=True):
        x = torch.randn(tokens, HIDDEN)
        with counted(calls=1):
            assert errors(compiled(layer, x), x @ weight.T + 1).max() < 1e-5
    assert len(graphs) == 1


@pytest.mark.parametrize(("scales", "weights"), [([2.0, 2.0], 1), ([2.0, 3.0], 2)])
def test_fused_parts_keep_their_own_scales(scales: list[float], weights: int) -> None:
    codes = torch.randn(48, HIDDEN).to(torch.float8_e4m3fn)
    expected = codes.float() * torch.tensor([scales[0]] * 32 + [scales[1]] * 16)[:, None]
    loaded = {"weight": codes, "weight_scale": torch.tensor(scales)}
    parts = _schemes.fp8("tensor").fuse(loaded, [32, 16])
    assert len(parts) == weights
    layer = linear_layer(parts, dtype=torch.float32, max_tokens=1)
    x = torch.randn(1, HIDDEN)
    assert errors(layer(x), x @ expected.T).max() < 1e-5


@pytest.mark.parametrize(
    ("attempt", "reason"),
    [
        (lambda: Activation("situ"), "activation is situ"),
        (lambda: _schemes.awq(4, 128, "gemv"), "layout gemv"),
        (lambda: _schemes.gptq(3, 128, True, False, False), "3 bits"),
        (lambda: _schemes.modelopt("W4A8_AWQ"), "W4A8_AWQ"),
        (lambda: _schemes.GPT_OSS.check([64], 720, None), "720 values"),
        (lambda: _schemes.awq(4, 8, "gemm").check([64], 64, None), "groups of 8"),
        (lambda: _schemes.awq(4, 128, "gemm").check([64], 192, "columns"), "splits the groups"),
        (lambda: _schemes.gptq(4, 32, True, True, False).check([64], 64, "columns"), "g_idx"),
        (lambda: _schemes.fp8("block", [128, 128]).check([192], 128, "rows"), "whole blocks"),
    ],
)
def test_refuses_before_any_weight_is_loaded(attempt: Callable[[], object], reason: str) -> None:
    with pytest.raises(tj.RefusedError, match=reason):
        attempt()
