"""`vllm serve` through its OpenAI endpoint, with vLLM's default of torch.compile."""

from pathlib import Path
from typing import Any

import pytest
import torch
import transformers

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


def assert_ran_warm(server: Server, before: list[dict[str, float]]) -> None:
    """`before` is from before the first request."""
    for start, end in zip(before, server.stats(), strict=True):
        print(f"counters: {end}")
        assert end["launches"] > start["launches"]
        assert end["fallbacks"] == end["failures"] == 0
        assert (end["compiles"], end["cache_hits"]) == (start["compiles"], start["cache_hits"])
    assert " to vLLM: " not in server.log


def generate(server: Server) -> list[Any]:
    """One request by itself, and then all at once."""
    options = {"logprobs": 20, "return_tokens_as_token_ids": True}
    alone = server.complete(PROMPTS[0], TOKENS, **options)
    return alone + server.complete(PROMPTS, TOKENS, **options)


def odds(answer: Any, place: int) -> dict[int, float]:
    """The log-probabilities of the likeliest tokens, the best first."""
    top = answer["logprobs"]["top_logprobs"][place]
    ranked = sorted(top, key=top.get, reverse=True)
    return {int(name.removeprefix("token_id:")): top[name] for name in ranked}


def assert_equal_but_for_ties(ours: list[Any], stock: list[Any]) -> None:
    """transformers in f32 shows how far rounding moves stock's lead of one token over the next.

    Ours may be moved no more. Two tokens that are closer than that in f32 are a tie.
    """
    model = transformers.AutoModelForCausalLM.from_pretrained(models.granite(), dtype=torch.float32)
    agreed, ties, moves = [], [0.0], []
    for our, their in zip(ours, stock, strict=True):
        prompt, tokens = their["prompt_token_ids"], their["token_ids"]
        with torch.no_grad():
            exact = model(torch.tensor([prompt + tokens]), logits_to_keep=TOKENS + 1).logits[0]
        agreed.append(next((i for i in range(TOKENS) if our["token_ids"][i] != tokens[i]), TOKENS))
        for place, logits in enumerate(exact[: min(agreed[-1] + 1, TOKENS)]):
            first, second, *_ = odds(their, place)
            both = odds(our, place), odds(their, place)
            lead = logits[first] - logits[second]
            moves.append([it[first] - it[second] - lead for it in both])
            if place == agreed[-1]:
                ties.append(abs(logits[tokens[place]] - logits[our["token_ids"][place]]).item())
    our_moves, their_moves = torch.tensor(moves).abs().T
    print(f"of {TOKENS} tokens, equal to stock's: {agreed}; the widest tie: {max(ties):.2f}")
    for name, each in ("ours", our_moves), ("stock", their_moves):
        print(f"{name} is off by {each.mean():.3f} on average, and at most {each.max():.2f}")
    assert our_moves.mean() < 1.25 * their_moves.mean()
    assert max(ties) <= their_moves.max()


def test_granite_gives_stocks_tokens() -> None:
    # They share vLLM's cache of compiled models, and neither may load the other's.
    with serving(models.granite(), STOCK) as server:
        stock, stock_bytes = generate(server), server.worker_bytes()
        assert server.stats()[0]["calls"] == 0
        assert "tilejit runs" not in server.log
    with serving(models.granite(), OURS) as server:
        before = server.stats()
        ours, our_bytes = generate(server), server.worker_bytes()
        assert_ran_warm(server, before)
    assert_equal_but_for_ties(ours, stock)
    print(f"the worker has {our_bytes >> 20} MiB, and stock's {stock_bytes >> 20}")
    # The smaller of the experts' tensors take 768 MiB.
    assert our_bytes < stock_bytes + (400 << 20)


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
