"""rope against transformers' own, for each kind of scaling."""

import math
from typing import Any

import pytest
import torch
from transformers import LlamaConfig
from transformers.models.llama.modeling_llama import LlamaRotaryEmbedding, apply_rotary_pos_emb

import tilejit as tj

DIM = 96
TRAINED = 4096
LONG_FACTORS = [1 + pair / 7 for pair in range(DIM // 2)]
YARN = {"rope_type": "yarn", "factor": 32.0, "original_max_position_embeddings": TRAINED}
OUR_YARN = {"freq_scale": 1 / 32, "yarn_context": TRAINED}


def llama3_factors(theta: float, factor: float, low: float, high: float) -> list[float]:
    """The formula in the manual."""
    turns = (TRAINED * theta ** (-2 * pair / DIM) / (2 * math.pi) for pair in range(DIM // 2))
    shares = (min(max((count - low) / (high - low), 0), 1) for count in turns)
    return [1 / (share + (1 - share) / factor) for share in shares]


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ({"rope_type": "default"}, {}),
        ({"rope_type": "linear", "factor": 3.0}, {"freq_scale": 1 / 3}),
        (YARN, OUR_YARN),
        (YARN | {"truncate": False}, OUR_YARN | {"truncate": False}),
        (
            YARN | {"beta_fast": 16.0, "beta_slow": 2.0, "attention_factor": 0.9},
            OUR_YARN | {"beta_fast": 16, "beta_slow": 2, "attention_factor": 0.9},
        ),
        (
            YARN | {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 4.0},
            {"freq_factors": llama3_factors(500000, 32, 1, 4)},
        ),
        (
            YARN
            | {"rope_type": "longrope", "long_factor": LONG_FACTORS}
            | {"short_factor": [1.0] * (DIM // 2), "attention_factor": 1.2},
            {"freq_factors": LONG_FACTORS, "attention_factor": 1.2},
        ),
    ],
)
def test_rope_is_that_of_transformers(theirs: dict[str, Any], ours: dict[str, Any]) -> None:
    config = LlamaConfig(
        head_dim=DIM,
        max_position_embeddings=32 * TRAINED,
        rope_parameters=theirs | {"rope_theta": 500000.0},
    )
    positions = torch.tensor([[0, 1, 2, 77, 1000, 5000, 131071]])
    x = torch.randn(1, 7, 3, DIM, generator=torch.Generator().manual_seed(0))
    cos, sin = LlamaRotaryEmbedding(config)(x, positions)
    wanted, _ = apply_rotary_pos_emb(x, x, cos, sin, unsqueeze_dim=2)

    graph = tj.Graph()
    inputs = [x, positions]
    values = [graph.input("x", tj.f32, x.shape), graph.input("positions", tj.i64, [1, 7])]
    if "freq_factors" in ours:
        inputs.append(torch.tensor(ours["freq_factors"]))
        ours = ours | {"freq_factors": graph.input("factors", tj.f32, [DIM // 2])}
    graph.output("y", tj.rope(values[0], values[1], theta=500000, **ours))
    error = (tj.Function(graph)(*inputs) - wanted).abs().amax((0, 2, 3))
    # An angle is an f32, whose last bit grows with the position.
    assert torch.all(error <= 2e-6 + positions[0] * 1e-6)


def test_arange_of_a_plain_number_is_asked_of_the_graph() -> None:
    with pytest.raises(tj.BadInputError, match=r"call Graph\.arange"):
        tj.arange(3)
    graph = tj.Graph()
    graph.output("y", graph.input("x", tj.i32, [3]) + graph.arange(3))
    assert tj.Function(graph)(torch.ones(3, dtype=torch.int32)).tolist() == [1, 2, 3]
