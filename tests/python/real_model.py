"""A pretrained model against stock transformers, for `./dev check-model`. It downloads 2.7 GB."""

import copy
import math
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from huggingface_hub import snapshot_download

import tilejit as tj
from checkpoints import (
    BF16_ROUNDING,
    EXACT_TOLERANCE,
    EXAMPLES,
    Checker,
    Reference,
    f32_reference,
    route,
    tool,
)
from tilejit.transformers import swap

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
TEXT = (
    "The ferry left at six, before the bakery had opened, so we ate yesterday's bread on deck. "
    "My aunt, who repairs clocks, spent the crossing explaining why a pendulum of 99.4 cm beats "
    "once a second, and why it runs slow in a warm room. Am Hafen wartete schon der Bus. "
    "That evening I checked her figure:\n\n"
    "def period(length):\n    return 2 * math.pi * math.sqrt(length / 9.81)\n\n"
    "It printed 2.00003, which is two beats. She asked what else I had expected, and whether the "
    "machine could also tell her where she had left her glasses."
)
PROMPTS = [
    "Explain how a pendulum clock keeps time, step by step.",
    "Write a Python function that merges two sorted lists, and describe how it works.",
    "Schreibe eine kurze Geschichte über eine Fähre im Nebel.",
    "A train leaves at 9:40 and covers 212 km at 80 km/h. When does it arrive? Show your work.",
    "List ten things to check before buying a used bicycle.",
]
NEW_TOKENS = 64

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.fixture(scope="module")
def folder() -> Path:
    return Path(snapshot_download(GRANITE, allow_patterns=["*.json", "*.txt", "*.safetensors"]))


def captured_reference(block: torch.nn.Module, x: torch.Tensor, y: torch.Tensor) -> Reference:
    """Take the bf16 model's own output, which is rounded far more often than the tool's.

    The model rounds its logits before it ranks them. Where that changes a token's experts, the
    token is a near-tie here, and the f32 reference alone checks it.
    """
    logits, ids = route(block, x)
    near_tie = (ids != route(copy.deepcopy(block).float(), x.float())[1]).any(dim=-1)
    # Independent errors add in squares: 2 roundings of ours, 7 of the model's on the way through
    # an expert, and 1 for each expert added. A logit's absolute error is its weight's relative one.
    roundings = math.sqrt(2 + 7 + ids.shape[-1]) + logits.abs().amax(dim=-1)
    return Reference("the model's output", y, roundings * BF16_ROUNDING, near_tie)


def test_layers_match_on_captured_activations(folder: Path, checker: Checker) -> None:
    model = transformers.AutoModel.from_pretrained(
        folder, dtype=torch.bfloat16, experts_implementation="eager"
    )
    blocks = {layer: model.layers[layer].block_sparse_moe for layer in (0, 12, 23)}
    captured = {}

    def capture(block: torch.nn.Module, inputs: tuple[torch.Tensor], y: torch.Tensor) -> None:
        captured[block] = inputs[0][0].clone(), y[0].clone()

    hooks = [block.register_forward_hook(capture) for block in blocks.values()]
    model(**transformers.AutoTokenizer.from_pretrained(folder)(TEXT, return_tensors="pt"))
    for hook in hooks:
        hook.remove()
    for layer, block in blocks.items():
        x, y = captured[block]
        references = captured_reference(block, x, y), f32_reference(block, x, EXACT_TOLERANCE)
        example = (EXAMPLES / "granite.tj").read_text().replace("layers.0.", f"layers.{layer}.")
        for graph in example, tool("graph", folder, "--layer", str(layer)):
            checker.check(graph, folder, x, *references)


def test_generates_the_same_greedy_tokens_in_f32(folder: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, padding_side="left")
    chats = [[{"role": "user", "content": prompt}] for prompt in PROMPTS]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt"
    )

    def generate(model: Any) -> Any:
        tokens = model.generate(
            **batch, do_sample=False, min_new_tokens=NEW_TOKENS, max_new_tokens=NEW_TOKENS
        )
        return tokens[:, batch["input_ids"].shape[1] :].tolist()

    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    expected = generate(model)
    print("", *map(repr, tokenizer.batch_decode(expected)), sep="\n")
    assert [len(tokens) for tokens in expected] == [NEW_TOKENS] * len(PROMPTS)

    before = tj.stats()
    model.set_experts_implementation("tilejit")
    assert generate(model) == expected
    swap(model, strict=True)
    assert generate(model) == expected
    # The experts alone; then each layer, the last norm and the head.
    layers = model.config.num_hidden_layers
    calls = NEW_TOKENS * (2 * layers + 2)
    assert tj.stats()["calls"] - before["calls"] == calls
    assert tj.stats()["fallbacks"] == before["fallbacks"]
