"""examples/qwen3_block.tj, beside transformers' decoder layer and its cache."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import tilejit as tj
from checkpoints import BF16_ROUNDING, EXAMPLES, tool
from comparisons import errors
from small_models import HIDDEN, small_model

# The cache grows past 16 keys, where a size class would end, and ends full.
PROMPT, STEPS = 13, 32
EXAMPLE = EXAMPLES / "qwen3_block.tj"
TEXT = EXAMPLE.read_text()


class Expected(NamedTuple):
    checkpoint: Path
    weights: dict[str, torch.Tensor]  # By the graph's names.
    x: torch.Tensor
    y: torch.Tensor
    k_cache: torch.Tensor
    v_cache: torch.Tensor


def spans() -> list[tuple[int, int]]:
    return [(0, PROMPT), *((start, start + 1) for start in range(PROMPT, PROMPT + STEPS))]


def read_weights(folder: Path) -> dict[str, torch.Tensor]:
    stored = load_file(folder / "model.safetensors")
    return {
        name: torch.stack([stored[source.format(e=e)] for e in range(128)])
        if "{e}" in source
        else stored[source]
        for name, source in re.findall(r'weight (\w+):.* from "(.*)"', TEXT)
    }


@pytest.fixture(scope="module")
def expected(tmp_path_factory: pytest.TempPathFactory) -> Expected:
    """What the layer gives in f32, for weights and inputs that are exact in bf16."""
    settings: dict[str, Any] = {
        "num_hidden_layers": 1,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "num_experts": 128,
        "num_experts_per_tok": 8,
        "rope_parameters": {"rope_type": "default", "rope_theta": 1e6},
    }
    saved = small_model("qwen3_moe", torch.bfloat16, **settings)
    folder = tmp_path_factory.mktemp("checkpoint")
    saved.save_pretrained(folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).model
    model.requires_grad_(False)
    model.norm = torch.nn.Identity()  # What is left is the layer, with its rotation and its mask.
    x = torch.randn(PROMPT + STEPS, HIDDEN).bfloat16()
    cache = transformers.DynamicCache(config=model.config)
    y = [
        model(inputs_embeds=x[None, start:stop].float(), cache=cache).last_hidden_state[0]
        for start, stop in spans()
    ]
    (layer,) = cache.layers
    caches = (half[0].transpose(0, 1) for half in (layer.keys, layer.values))
    return Expected(folder, read_weights(folder), x, torch.cat(y), *caches)


def generate(block: tj.Function, given: Expected, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """Updates the tokens and the caches in place. After warm-up, nothing may be compiled."""
    weights = {name: weight.to(dtype) for name, weight in given.weights.items()}
    x = given.x.to(dtype, copy=True)
    k_cache, v_cache = torch.full((2, *given.k_cache.shape), torch.nan, dtype=dtype)
    calls = [[x[start:stop], k_cache[:stop], v_cache[:stop]] for start, stop in spans()]
    for views in calls[:2]:  # A prompt and a step.
        block.prepare(*views, **weights, out=views)
    compiles = block.counters()["compiles"]
    for views in calls:
        block(*views, **weights, out=views)
    assert block.counters()["compiles"] == compiles
    return {"y": x, "k_cache": k_cache, "v_cache": v_cache}


def check(outputs: dict[str, torch.Tensor], expected: Expected) -> None:
    is_f32 = outputs["y"].dtype is torch.float32
    tolerance = 1e-5 if is_f32 else 2 * BF16_ROUNDING
    assert errors(outputs["k_cache"].float(), expected.k_cache).max() < tolerance
    assert errors(outputs["v_cache"].float(), expected.v_cache).max() < tolerance
    of_tokens = errors(outputs["y"].float(), expected.y)
    # In bf16, one rounding can tip a token's choice of its eighth expert.
    assert of_tokens.quantile(1 if is_f32 else 0.9) < tolerance
    assert of_tokens.max() < 0.1


@pytest.mark.parametrize("type", ["bf16", "f32"])
@pytest.mark.parametrize("target", ["cpu", "eigen", "a2a3-sim", "a5-sim"])
def test_gives_the_values_of_transformers(target: str, type: str, expected: Expected) -> None:
    block = tj.Function(TEXT.replace("bf16", type), tj.Engine(target, fallback=False, cores=2))
    dtype = torch.bfloat16 if type == "bf16" else torch.float32
    outputs = generate(block, expected, dtype)
    counters = block.counters()
    assert (counters["target"], counters["fallbacks"]) == (target, 0)
    check(outputs, expected)


def test_the_tool_runs_it_on_a_checkpoint(expected: Expected, tmp_path: Path) -> None:
    caches = {
        name: torch.zeros(len(expected.x), 4, 128).bfloat16() for name in ("k_cache", "v_cache")
    }
    save_file({"x": expected.x, **caches}, tmp_path / "in")
    files: list[str | Path] = ["--in", expected.checkpoint, "--in", tmp_path / "in"]
    tool("run", EXAMPLE, *files, "--out", tmp_path / "out", "--fallback", "never")
    check(load_file(tmp_path / "out"), expected)
