"""Checks that a model ran on tilejit, and gave what PyTorch gives."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

import tilejit as tj

TOKENS = torch.randint(50, (2, 21), generator=torch.Generator().manual_seed(0))


@contextmanager
def counted(calls: int) -> Iterator[None]:
    before = tj.stats()
    yield
    after = tj.stats()
    assert after["calls"] - before["calls"] == calls
    assert after["launches"] - before["launches"] >= calls
    assert after["fallbacks"] == before["fallbacks"]


def errors(actual: torch.Tensor, expected: torch.Tensor) -> torch.Tensor:
    """Each token's, as a ratio of L2 norms."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    return (actual.double() - expected.double()).norm(dim=-1) / expected.double().norm(dim=-1)


def assert_within_rounding(actual: torch.Tensor, expected: torch.Tensor) -> None:
    """A model rounds about 60 times on the way to a logit. Independent errors add in squares.

    In f32 the sums inside the matmuls round too.
    """
    roundings = 32 if actual.dtype is torch.float32 else 8
    assert errors(actual, expected).max() < roundings * torch.finfo(actual.dtype).eps / 2


def assert_close(actual: torch.Tensor, expected: torch.Tensor) -> None:
    """For f32 models that are deeper, or amplify more: a stock one is then 3e-6 from f64."""
    assert errors(actual, expected).max() < 1e-5
