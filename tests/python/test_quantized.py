"""A checkpoint's tensors as a Weight, against the values that they were packed from."""

from typing import Any

import pytest
import torch

import tilejit as tj
from comparisons import errors
from tilejit import _quantized

N, K, GROUP = 16, 96, 32


def words(codes: torch.Tensor, bits: int) -> torch.Tensor:
    """Packs each row, with a word's first code in its lowest bits."""
    return (codes.unflatten(-1, (-1, 32 // bits)) << torch.arange(0, 32, bits)).sum(-1).int()


def matrix(format: str, bits: int, is_plain: bool) -> tuple[Any, torch.Tensor]:
    """A plain one has its columns in order, and every zero point in the middle."""
    codes, scales = torch.randint(1 << bits, (N, K)), torch.rand(N, K // GROUP)
    zeros, g_idx = torch.randint(1 << bits, scales.shape), torch.randperm(K).int() // GROUP
    zeros[0, :2] = torch.tensor([0, (1 << bits) - 1])
    if is_plain:
        zeros, g_idx = torch.full_like(zeros, 1 << bits - 1), g_idx.sort().values
    options: dict[str, Any] = {"bits": bits, "group": GROUP}
    if format == "gptq":
        stored = words(codes, bits).T, scales.T, words((zeros.T - 1) % (1 << bits), bits)
        weight = _quantized.from_gptq(*stored, g_idx, **options)
    else:
        stored = words(codes, bits), scales, words(zeros.T, bits).T
        weight = _quantized.from_pack_quantized(*stored, g_idx, **options)
    assert (weight.zeros is None) == (weight.order is None) == is_plain
    return weight, (codes - zeros[:, g_idx]) * scales[:, g_idx]


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("format", ["gptq", "compressed-tensors"])
def test_each_expert_has_its_own_order_and_zero_points(format: str, bits: int) -> None:
    torch.manual_seed(0)
    weights, values = zip(*(matrix(format, bits, is_plain=e == 0) for e in range(3)), strict=True)
    stacked, graph = _quantized.stack(weights), tj.Graph()
    x, ids = graph.input("x", tj.f32, [4, K]), graph.input("ids", tj.i32, [4, 1])
    rows, groups = tj.dispatch(x, ids, 3)
    out = stacked.declare(graph, "w")(rows, None, groups, _quantized.expert_of_each_row(ids, 3))
    graph.output("y", tj.combine(out, groups))
    given, chosen = torch.randn(4, K), torch.tensor([2, 0, 1, 2], dtype=torch.int32)
    y = tj.Function(graph)(given, chosen[:, None], *stacked.tensors().values())
    assert errors(y, torch.einsum("tnk,tk->tn", torch.stack(values)[chosen], given)).max() < 1e-5


@pytest.mark.parametrize("bits", [4, 8])
def test_a_symmetric_gptq_weight_keeps_only_zero_points_that_vary(bits: int) -> None:
    stored = torch.zeros(K * bits // 32, N, dtype=torch.int32), torch.ones(K // GROUP, N)
    zeros = torch.zeros(K // GROUP, N, dtype=torch.int64)
    options: dict[str, Any] = {"bits": bits, "group": GROUP, "v2": True, "sym": True}
    assert _quantized.from_gptq(*stored, words(zeros, bits), **options).zeros is None
    zeros[1, 2] = 3
    kept = _quantized.from_gptq(*stored, words(zeros, bits), **options).zeros
    assert kept is not None
    assert kept.tolist() == (zeros.T - (1 << bits - 1)).tolist()


def test_refuses_groups_of_unequal_size() -> None:
    g_idx = (torch.arange(K) // GROUP).clamp(min=1).int()
    stored = torch.zeros(K // 8, N, dtype=torch.int32), torch.ones(K // GROUP, N)
    with pytest.raises(tj.RefusedError, match="each group 32 columns"):
        _quantized.from_gptq(*stored, None, g_idx, bits=4, group=GROUP)
