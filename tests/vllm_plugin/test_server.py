"""`vllm serve` through its OpenAI endpoint, with vLLM's default of torch.compile."""

from pathlib import Path
from typing import Any

import pytest
import torch

from benchmarks.vllm import models
from benchmarks.vllm.server import OURS, STOCK, Server, serving

from . import small_checkpoints as small

PROMPTS = [
    "The capital of France is",
    "def fibonacci(n):",
    "Water boils at a lower temperature on a mountain because",
    "Translate into German: The weather is nice today.",
    "1, 1, 2, 3, 5, 8,",
    "A mixture-of-experts layer sends each token to a few of its experts. " * 12,
]
TOKENS = 24
# Two steps of bf16, for a logit between 16 and 32.
TIE = 0.25


def assert_ran_warm(server: Server, before: list[dict[str, float]]) -> None:
    """`before` is from before the first request."""
    for start, end in zip(before, server.stats(), strict=True):
        print(f"counters: {end}")
        assert end["launches"] > start["launches"]
        assert end["fallbacks"] == end["failures"] == 0
        assert (end["compiles"], end["cache_hits"]) == (start["compiles"], start["cache_hits"])
    assert "tilejit leaves" not in server.log


def generate(server: Server) -> list[Any]:
    """One request by itself, and then all at once."""
    options = {"logprobs": 10, "return_tokens_as_token_ids": True}
    alone = server.complete(PROMPTS[0], TOKENS, **options)
    return alone + server.complete(PROMPTS, TOKENS, **options)


def agreed_tokens(ours: Any, stock: Any) -> int:
    """They may part only where stock gives the two tokens the same odds, within rounding."""
    for place, (our, their) in enumerate(zip(ours["token_ids"], stock["token_ids"], strict=True)):
        if our != their:
            odds = stock["logprobs"]["top_logprobs"][place]
            assert odds[f"token_id:{their}"] - odds[f"token_id:{our}"] <= TIE + 1e-4
            return place
    return TOKENS


def test_granite_gives_stocks_tokens() -> None:
    # They share vLLM's cache of compiled models, and neither may load the other's.
    with serving(models.granite(), STOCK) as server:
        stock = generate(server)
        assert server.stats()[0]["calls"] == 0
        assert "tilejit runs" not in server.log
    with serving(models.granite(), OURS) as server:
        before = server.stats()
        ours = generate(server)
        assert_ran_warm(server, before)
    agreed = list(map(agreed_tokens, ours, stock))
    print(f"of {TOKENS} tokens, equal to stock's: {agreed}")
    assert sum(agreed) > len(agreed) * TOKENS / 2


def check_small(folder: Path, format: str, settings: dict[str, str], *flags: object) -> None:
    checkpoint, reference = small.make(folder, "qwen3_moe", format)
    every = small.VOCABULARY
    flags = "--skip-tokenizer-init", "--max-logprobs", every, *flags
    with serving(checkpoint, {**OURS, **settings}, *flags) as server:
        before = server.stats()
        (answer,) = server.complete(
            small.PROMPT, 8, logprobs=every, prompt_logprobs=every, return_tokens_as_token_ids=True
        )
        assert_ran_warm(server, before)
    logprobs = [
        *(
            [step[str(i)]["logprob"] for i in range(every)]
            for step in answer["prompt_logprobs"][1:]
        ),
        *(
            [step[f"token_id:{i}"] for i in range(every)]
            for step in answer["logprobs"]["top_logprobs"]
        ),
    ]
    tokens = [*small.PROMPT, *answer["token_ids"]]
    small.assert_close(
        torch.tensor(logprobs), small.logits(reference, tokens), small.bound_for(format)
    )


@pytest.mark.parametrize("format", ["W4A16", "W8A8", "FP8"])
def test_small_checkpoint(tmp_path: Path, format: str) -> None:
    check_small(tmp_path, format, {})


@pytest.mark.parametrize(
    ("format", "flags"), [("W4A16-zeros", []), ("DeepSeek-FP8", ["--enable-expert-parallel"])]
)
def test_two_ranks(tmp_path: Path, format: str, flags: list[str]) -> None:
    """Each has half of every expert, or half of the experts and a map."""
    unpinned = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}
    check_small(tmp_path, format, unpinned, "--tensor-parallel-size", 2, "--enforce-eager", *flags)
