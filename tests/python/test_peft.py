"""PEFT's adapters, on a swapped model and on a stock one."""

from typing import Any

import peft
import pytest
import torch

import tilejit as tj
from comparisons import TOKENS, assert_within_rounding, errors
from small_models import small_model
from tilejit.transformers import swap

pytestmark = pytest.mark.usefixtures("no_gradients")

DENSE = ["q_proj", "up_proj", "down_proj"]
FUSED = ["experts.gate_up_proj", "experts.down_proj"]


def adapter(kind: str) -> Any:
    """With random weights, so that it changes the logits."""
    if kind == "ia3":
        return peft.IA3Config(
            target_modules=DENSE, feedforward_modules=DENSE[-1:], init_ia3_weights=False
        )
    return peft.LoraConfig(
        r=4,
        init_lora_weights=False,
        use_dora=kind == "dora",
        target_modules=["q_proj"] if kind == "fused" else DENSE,
        target_parameters=FUSED if kind == "fused" else None,
    )


def life_of_adapters(kind: str, way: str) -> dict[str, torch.Tensor]:
    """The logits after each step."""
    base = small_model("qwen3_moe" if kind == "fused" else "llama", torch.float32)
    logits = {}

    def record(step: str, model: Any) -> None:
        calls = tj.stats()["calls"]
        logits[step] = model.eval()(TOKENS).logits
        if step != "base":
            assert (tj.stats()["calls"] > calls) == (way != "stock")

    if way == "swap first":
        swap(base, strict=True)
    elif way == "experts only":
        base.set_experts_implementation("tilejit")
    record("base", base)
    model = peft.get_peft_model(base, adapter(kind), "first")
    if way == "swap last":
        swap(model)
    record("added", model)
    model.add_adapter("second", adapter(kind))
    model.set_adapter("second")
    record("switched", model)
    with model.disable_adapter():
        record("disabled", model)
    model.merge_adapter()
    record("merged", model)
    model.unmerge_adapter()
    model.set_adapter("first")
    record("switched back", model)
    record("unloaded", model.unload() if kind == "ia3" else model.merge_and_unload())
    return logits


@pytest.mark.parametrize(
    ("kind", "way"),
    [
        *((kind, way) for kind in ("lora", "fused") for way in ("swap first", "swap last")),
        ("fused", "experts only"),
        ("dora", "swap first"),
        ("ia3", "swap first"),
    ],
)
def test_follows_adapters(kind: str, way: str) -> None:
    expected, actual = life_of_adapters(kind, "stock"), life_of_adapters(kind, way)
    assert errors(expected["base"], expected["added"]).max() > 0.01
    assert errors(expected["added"], expected["switched"]).max() > 0.01
    for step in expected:
        assert_within_rounding(actual[step], expected[step])


def test_lora_on_fused_experts_runs_on_tilejit_at_every_call() -> None:
    base = small_model("qwen3_moe", torch.float32, num_hidden_layers=1)
    base.set_experts_implementation("tilejit")
    config = peft.LoraConfig(target_modules=[], target_parameters=FUSED)
    model, calls = peft.get_peft_model(base, config).eval(), tj.stats()["calls"]
    for _ in range(40):  # PEFT parametrizes anew each time, which must not count as a change.
        model(TOKENS)
    assert tj.stats()["calls"] - calls == 40
