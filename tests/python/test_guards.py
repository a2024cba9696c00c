"""Whatever changes after `swap`, a model must compute what a stock one does after that change."""

import copy
import cProfile
import gc
import pickle
import random
import weakref
from collections.abc import Callable
from types import MethodType, SimpleNamespace
from typing import Any

import pytest
import torch
from torch import nn
from torch.nn.utils import parametrize
from torch.utils._python_dispatch import TorchDispatchMode
from transformers.activations import ACT2FN

import tilejit as tj
from comparisons import TOKENS, assert_within_rounding, counted, errors
from small_models import HIDDEN, small_model
from tilejit.transformers import swap

pytestmark = pytest.mark.usefixtures("no_gradients")

GAIN = 1.0


def two_models() -> tuple[Any, Any]:
    """A stock model and a swapped one that has run. Each has a dense layer and one of experts."""
    stock, ours = (small_model("qwen3_moe", torch.float32, mlp_only_layers=[0]) for _ in range(2))
    for model in stock, ours:
        model.set_experts_implementation("grouped_mm")
    swap(ours, strict=True)
    ours(TOKENS)
    return stock, ours


def parts(model: Any) -> SimpleNamespace:
    dense, sparse = model.model.layers
    return SimpleNamespace(
        mlp=dense.mlp, experts=sparse.mlp.experts, norm=model.model.norm, head=model.lm_head
    )


def ramp(size: int) -> torch.Tensor:
    return nn.Parameter(torch.linspace(-1, 1, size))


def halve_output(module: nn.Module, given: object, y: torch.Tensor) -> torch.Tensor:
    return y / 2


def halve_activations(module: nn.Module, given: object, y: torch.Tensor) -> torch.Tensor:
    return y / 2 if isinstance(module, type(ACT2FN["silu"])) else y


def swapped_gate(self: Any, gate_up: torch.Tensor) -> Any:
    gate, up = gate_up.chunk(2, dim=-1)
    return gate * self.act_fn(up)


def tanh_forward(self: object, x: torch.Tensor) -> torch.Tensor:
    return x.tanh()


CHANGES: dict[str, Callable[[Any, pytest.MonkeyPatch], object]] = {
    "bias": lambda it, _: setattr(it.head, "bias", ramp(50)),
    "inner bias": lambda it, _: setattr(it.mlp.down_proj, "bias", ramp(HIDDEN)),
    "eps": lambda it, _: setattr(it.norm, "variance_epsilon", 3.0),
    "weight": lambda it, _: setattr(it.norm, "weight", ramp(HIDDEN)),
    "activation": lambda it, _: setattr(it.mlp, "act_fn", nn.Tanh()),
    "unknown activation": lambda it, _: setattr(it.mlp, "act_fn", nn.Softsign()),
    "experts' activation": lambda it, _: setattr(it.experts, "act_fn", nn.Tanh()),
    "experts' unknown activation": lambda it, _: setattr(it.experts, "act_fn", nn.Hardshrink()),
    "experts' gate": lambda it, _: setattr(
        it.experts, "_apply_gate", MethodType(swapped_gate, it.experts)
    ),
    "wrapped part": lambda it, _: setattr(
        it.mlp, "up_proj", nn.Sequential(it.mlp.up_proj, nn.ReLU())
    ),
    "hook": lambda it, _: it.mlp.up_proj.register_forward_hook(halve_output),
    "pre-hook": lambda it, _: it.mlp.act_fn.register_forward_pre_hook(lambda _, x: -x[0]),
    "hook in experts": lambda it, _: it.experts.act_fn.register_forward_hook(halve_output),
    "parametrization": lambda it, _: parametrize.register_parametrization(
        it.mlp.up_proj, "weight", nn.ReLU()
    ),
    "parametrized norm": lambda it, _: parametrize.register_parametrization(
        it.norm, "weight", nn.Tanh()
    ),
    "parametrized experts": lambda it, _: parametrize.register_parametrization(
        it.experts, "down_proj", nn.ReLU()
    ),
    "instance's forward": lambda it, _: setattr(it.mlp.act_fn, "forward", torch.tanh),
    "class": lambda it, _: setattr(it.mlp.act_fn, "__class__", nn.Tanh),
    "class's forward": lambda it, patch: patch.setattr(type(it.norm), "forward", tanh_forward),
    "code": lambda it, patch: patch.setattr(
        type(it.mlp.act_fn).forward, "__code__", tanh_forward.__code__
    ),
    "library function": lambda _, patch: patch.setattr(nn.functional, "silu", torch.tanh),
    "library's attention": lambda _, patch: patch.setattr(
        nn.functional, "scaled_dot_product_attention", lambda q, k, v, **_: v
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_follows_a_change(change: str, monkeypatch: pytest.MonkeyPatch) -> None:
    stock, ours = two_models()
    before = stock(TOKENS).logits
    for model in stock, ours:
        CHANGES[change](parts(model), monkeypatch)
    expected = stock(TOKENS).logits
    assert errors(before, expected).max() > 0.01
    assert_within_rounding(ours(TOKENS).logits, expected)


def test_follows_a_global_hook_and_fuses_again_without_it() -> None:
    stock, ours = two_models()
    before, calls = stock(TOKENS).logits, tj.stats()["calls"]
    ours(TOKENS)
    calls = tj.stats()["calls"] - calls
    with nn.modules.module.register_module_forward_hook(halve_activations):
        assert_within_rounding(ours(TOKENS).logits, stock(TOKENS).logits)
    with counted(calls):
        assert_within_rounding(ours(TOKENS).logits, before)


def test_a_hook_sees_only_real_calls() -> None:
    mlp, seen = parts(two_models()[1]).mlp, []
    mlp.down_proj.register_forward_hook(lambda _, __, y: seen.append(y))
    with counted(3):  # Its linear layers, one by one.
        y = mlp(torch.randn(1, 5, HIDDEN))
    assert len(seen) == 1
    assert seen[0] is y


def test_follows_autocast() -> None:
    stock, ours = two_models()
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(ours(TOKENS).logits, stock(TOKENS).logits, atol=0, rtol=0)


def test_follows_a_mode_that_changes_ops() -> None:
    class HalvedRoots(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(self, op: Any, _: object, args: Any = (), kwargs: Any = None) -> Any:
            y = op(*args, **(kwargs or {}))
            return y / 2 if op is torch.ops.aten.rsqrt.default else y

    stock, ours = two_models()
    with HalvedRoots():
        assert_within_rounding(ours(TOKENS).logits, stock(TOKENS).logits)


def test_trains_as_the_stock_model_does() -> None:
    models = two_models()
    for model in models:
        with torch.enable_grad():
            model.train()(TOKENS, labels=TOKENS).loss.backward()
    torch.testing.assert_close(*([it.grad for it in model.parameters()] for model in models))


def layer(code: Callable[[Any, torch.Tensor], Any], **attributes: Any) -> Any:
    """A module that `swap` takes, with this code as its `forward`."""
    module = type("SomeMLP", (nn.Module,), {"forward": code})()
    module.weight = ramp(8)
    for name, value in attributes.items():
        setattr(module, name, value)
    swap(module.eval())
    return module


def assert_runs_its_code(module: Any, calls: int, rows: int = 3) -> None:
    x = torch.randn(2, rows, 8)
    with counted(calls), torch.random.fork_rng():
        actual = module(x)
    torch.testing.assert_close(actual, type(module).forward(module, x))


def test_follows_the_training_mode() -> None:
    module = layer(lambda self, x: self.drop(x * self.weight), drop=nn.Dropout())
    assert_runs_its_code(module, calls=1)
    assert_runs_its_code(module.train(), calls=0)
    assert_runs_its_code(module.eval(), calls=1)


def test_follows_all_that_code_can_read(monkeypatch: pytest.MonkeyPatch) -> None:
    offset = 0.0

    def forward(self: Any, x: torch.Tensor) -> torch.Tensor:
        x = x * GAIN * self.config.rms_norm_eps * self.scales["a"][0] + offset
        return x * getattr(self, "later", 1.0) * getattr(self, f"gain_{self.choice}")

    config = small_model("llama", torch.float32, rms_norm_eps=1.0).config
    module = layer(forward, config=config, scales={"a": [1.0]}, choice=0, gain_0=1.0, gain_1=0.5)
    assert_runs_its_code(module, calls=1)
    for owner, name, value in [
        (config, "rms_norm_eps", 2.0),
        (module, "later", 3.0),
        (module, "choice", 1),
        (module, "gain_1", 0.25),
    ]:
        setattr(owner, name, value)
        assert_runs_its_code(module, calls=1)
    module.scales["a"][0] = 5.0
    assert_runs_its_code(module, calls=1)
    monkeypatch.setitem(globals(), "GAIN", 7.0)
    assert_runs_its_code(module, calls=1)
    offset = 1.0
    assert_runs_its_code(module, calls=1)


def test_follows_weights_that_are_no_longer_tied() -> None:
    module = layer(lambda self, x: x * self.weight + self.other, other=ramp(8))
    module.other = module.weight
    assert_runs_its_code(module, calls=1)
    module.other = nn.Parameter(torch.randn(8))
    assert_runs_its_code(module, calls=1)


@pytest.mark.parametrize(
    "code",
    [
        lambda self, x: x * 2 if x.shape[1] > 2 else x * 3,
        lambda self, x: x / x.size(-2),
        lambda self, x: x * x.numel(),
        lambda self, x: x * (2 if torch.is_inference_mode_enabled() else 3),
        lambda self, x: x * self.weight.tolist()[0],
        lambda self, x: x * float(self.array[0]),
        lambda self, x: x * random.Random(self.seeds.copy().pop()).random(),
    ],
    ids=["branch", "size", "numel", "mode", "values", "array", "random"],
)
def test_runs_code_that_reads_what_no_guard_holds(code: Any) -> None:
    module = layer(code, array=torch.ones(1).numpy(), seeds=[1])
    module.weight.mul_(2)
    module.array[0], module.seeds[0] = 4, 2
    assert_runs_its_code(module, calls=0, rows=5)


def test_keeps_side_effects_and_adds_none() -> None:
    def counting(self: Any, x: torch.Tensor) -> torch.Tensor:
        self.count += 1
        return x * 2

    def keeping(self: Any, x: torch.Tensor) -> torch.Tensor:
        self.kept.append(x)
        return x * 2

    def scaling(self: Any, x: torch.Tensor) -> torch.Tensor:
        return x * self.weight.mul_(2)

    modules = layer(counting, count=0), layer(keeping, kept=[]), layer(scaling)
    for module in modules * 2:
        module(torch.ones(3, 8))
    assert (modules[0].count, len(modules[1].kept), modules[2].weight[-1]) == (2, 2, 4)


def test_stops_tracing_a_module_that_keeps_changing(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("tilejit.transformers._plans.MAX_PLANS", 3)
    module = layer(lambda self, x: x * self.gain, gain=1.0)
    for module.gain, calls in (2.0, 1), (3.0, 1), (4.0, 0), (5.0, 0), (1.0, 1):
        assert_runs_its_code(module, calls)


def test_traces_under_a_profiler() -> None:
    with cProfile.Profile() as profile:
        assert_runs_its_code(layer(lambda self, x: x * self.weight), calls=1)
    assert any("assert_close" in str(entry.code) for entry in profile.getstats())


@pytest.mark.parametrize("change", ["eps", "activation", "experts' activation", "inner bias"])
def test_follows_a_change_under_torch_compile(change: str) -> None:
    torch.compiler.reset()
    stock, ours = two_models()
    name = {"eps": "norm", "experts' activation": "experts"}.get(change, "mlp")
    given = [torch.randn(5, HIDDEN), torch.randint(6, (5, 2)), torch.rand(5, 2)]
    given = given if name == "experts" else given[:1]
    compiled = torch.compile(getattr(parts(ours), name), backend="aot_eager", fullgraph=True)
    compiled(*given)
    for model in stock, ours:
        CHANGES[change](parts(model), pytest.MonkeyPatch())
    with counted(1):
        assert_within_rounding(compiled(*given), getattr(parts(stock), name)(*given))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_is_swapped_and_changes_alone(duplicate: Any) -> None:
    stock, ours = two_models()
    twin, before, calls = duplicate(ours), stock(TOKENS).logits, tj.stats()["calls"]
    for model in stock, twin:
        parts(model).norm.variance_epsilon = 3.0
    assert_within_rounding(ours(TOKENS).logits, before)
    del ours
    with counted(tj.stats()["calls"] - calls):
        assert_within_rounding(twin(TOKENS).logits, stock(TOKENS).logits)


def test_a_shallow_copy_of_a_layer_runs_itself() -> None:
    twin = copy.copy(layer(lambda self, x: x * self.gain, gain=2.0))
    twin.gain = 3.0
    assert_runs_its_code(twin, calls=1)


def test_deleting_a_model_frees_its_weights_at_once() -> None:
    gc.disable()
    try:
        model = two_models()[1]
        parts(model).mlp.act_fn = nn.Hardshrink()  # A refusal must hold nothing either.
        model(TOKENS)
        weights = [weakref.ref(weight) for weight in model.parameters()]
        del model
        assert all(weight() is None for weight in weights)
    finally:
        gc.enable()
