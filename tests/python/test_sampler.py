"""examples/sampler.tj against transformers' own filters, in float64."""

from pathlib import Path

import pytest
import torch
from transformers import MinPLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

import tilejit as tj

SAMPLER = Path(__file__).parents[2] / "examples/sampler.tj"

# temperature, top_k, top_p, min_p
SETTINGS = [
    (1.0, 0, 1.0, 0.0),
    (0.7, 40, 1.0, 0.0),
    (1.0, 0, 0.6, 0.0),
    (1.3, 0, 1.0, 0.2),
    (0.8, 20, 0.9, 0.05),
    (1.0, 5, 0.0, 1.0),
    (0.0, 0, 1.0, 0.0),
]


def probabilities(
    logits: torch.Tensor, temperature: float, top_k: int, top_p: float, min_p: float
) -> torch.Tensor:
    scores = logits.double()[None] / max(temperature, 1e-9)
    filters = [TopKLogitsWarper(top_k or len(logits)), TopPLogitsWarper(top_p)]
    for step in [*filters, MinPLogitsWarper(min_p)]:
        scores = step(None, scores)
    return scores[0].softmax(0)


@pytest.mark.parametrize(("target", "vocabulary"), [("cpu", 151936), ("a2a3-sim", 300)])
def test_draws_the_token_that_the_random_number_falls_on(target: str, vocabulary: int) -> None:
    sample = tj.Function(tj.Graph.load(SAMPLER), engine=tj.Engine(target=target, fallback=False))
    logits = 4 * torch.randn(vocabulary, generator=torch.Generator().manual_seed(0))
    logits[::3] = -torch.inf
    order = logits.argsort(descending=True, stable=True)
    uniform = torch.tensor([0, 0.1, 0.35, 0.6, 0.8, 0.97, 1 - 2**-24])
    for setting in SETTINGS:
        columns = [torch.tensor([[value]] * len(uniform)) for value in setting]
        columns[1] = columns[1].int()
        tokens = sample(logits.expand(len(uniform), -1), *columns, uniform[:, None])[:, 0].long()

        wanted = probabilities(logits, *setting)
        ends = torch.empty_like(wanted).scatter(0, order, wanted[order].cumsum(0))[tokens]
        assert torch.all(wanted[tokens] > 0), setting
        assert torch.all(ends - wanted[tokens] - 1e-5 <= uniform), setting
        assert torch.all(uniform <= ends + 1e-5), setting
