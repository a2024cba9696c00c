from types import SimpleNamespace
from typing import Any

import pytest
import torch
import transformers

from comparisons import TOKENS, assert_within_rounding, counted
from small_models import small_model
from tilejit.transformers import swap, unswap

pytestmark = pytest.mark.usefixtures("no_gradients")

# Their code compares the attention's name with "sdpa".
COMPARE_THE_NAME: dict[str, dict[str, Any]] = {
    "gemma4_text": {
        "num_hidden_layers": 3,
        "num_kv_shared_layers": 1,
        "layer_types": ["full_attention"] * 3,
        "head_dim": 8,
        "global_head_dim": 8,
        "hidden_size_per_layer_input": 0,
    },
    "minimax_m3_vl_text": {
        "num_hidden_layers": 1,
        "layer_types": ["indexed_attention"],
        "head_dim": 32,
        "rotary_dim": 16,
        "num_local_experts": 6,
        "shared_intermediate_size": 16,
        "index_n_heads": 2,
        "index_head_dim": 32,
        "index_block_size": 2,
        "index_topk_blocks": 3,
    },
}


@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padding", [0, 70])
def test_attends_as_sdpa_does(cache: str, padding: int) -> None:
    model = small_model("mixtral", torch.float32, num_attention_heads=6, num_hidden_layers=1)
    prompt = torch.randint(50, (2, 150))
    seen = torch.ones_like(prompt)
    seen[0, :padding] = 0

    def generate() -> torch.Tensor:
        settings = {"max_new_tokens": 3, "output_logits": True, "return_dict_in_generate": True}
        output = model.generate(prompt, attention_mask=seen, cache_implementation=cache, **settings)
        return torch.stack(output.logits)

    expected, every_logit = generate(), model(prompt, attention_mask=seen).logits
    model.set_attn_implementation("tilejit_sdpa")
    with counted(3 + 2):  # The prompt goes in three parts.
        assert_within_rounding(generate(), expected)
    assert_within_rounding(model(prompt, attention_mask=seen).logits, every_logit)


def test_attends_in_both_directions_and_leaves_the_rest_to_sdpa() -> None:
    attend = transformers.AttentionInterface()["tilejit_sdpa"]
    module = SimpleNamespace(is_causal=False)
    q, k, v = torch.randn(2, 3, 70, 8), torch.randn(2, 3, 9, 8), torch.randn(2, 3, 9, 5)
    for mask, calls in (None, 2), (torch.randn(2, 1, 70, 9), 0):
        with counted(calls):
            actual, _ = attend(module, q, k, v, mask)
        expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask)
        assert_within_rounding(actual, expected.transpose(1, 2))


def test_leaves_other_devices_and_large_batches_to_sdpa() -> None:
    attend = transformers.AttentionInterface()["tilejit_sdpa"]
    for q in torch.randn(1, 2, 3, 8, device="meta"), torch.randn(9, 2, 3, 8):
        with counted(0):
            y, _ = attend(SimpleNamespace(is_causal=False), q, q, q, None)
        assert (y.shape, y.device) == (q.transpose(1, 2).shape, q.device)


def test_does_not_attend_for_a_model_that_has_sinks() -> None:
    with pytest.raises(ValueError, match="GptOssForCausalLM does not support"):
        small_model("gpt_oss", torch.float32).set_attn_implementation("tilejit_sdpa")


@pytest.mark.parametrize("way", ["swap", "set", "load"])
@pytest.mark.parametrize("family", COMPARE_THE_NAME)
def test_models_take_the_paths_that_they_take_for_sdpa(family: str, way: str) -> None:
    model = small_model(family, torch.float32, **COMPARE_THE_NAME[family])
    expected, weights = model(TOKENS, logits_to_keep=3).logits, model.state_dict()
    if way == "swap":
        swap(model)
    elif way == "set":
        model.set_attn_implementation("tilejit_sdpa")
    else:
        model = type(model)._from_config(model.config, attn_implementation="tilejit_sdpa").eval()
        model.load_state_dict(weights)
    torch.testing.assert_close(model(TOKENS, logits_to_keep=3).logits, expected, atol=1e-4, rtol=0)


def test_is_chosen_when_a_model_is_built() -> None:
    stock = small_model("llama", torch.float32)
    model = type(stock)._from_config(stock.config, attn_implementation="tilejit_sdpa").eval()
    with counted(2):
        model(TOKENS)
    model.set_attn_implementation("sdpa")
    with counted(0):
        model(TOKENS)


def test_batches_continuously() -> None:
    model = small_model("mixtral", torch.float32, num_hidden_layers=1)

    def generate() -> list[list[int]]:
        results = model.generate_batch(
            [TOKENS[0, :9].tolist(), TOKENS[1, :2].tolist(), TOKENS[1, 5:].tolist()],
            transformers.GenerationConfig(max_new_tokens=3, eos_token_id=-1),
            transformers.ContinuousBatchingConfig(num_blocks=8, max_batch_tokens=16),
            progress_bar=False,
        )
        return sorted(result.generated_tokens for result in results.values())

    expected = generate()
    assert [len(tokens) for tokens in expected] == [3, 3, 3]
    swap(model)
    assert generate() == expected


def test_leaves_a_call_with_an_unknown_argument_to_sdpa() -> None:
    model = small_model("mixtral", torch.float32)
    model.set_attn_implementation("tilejit_sdpa")
    with counted(2):
        model(TOKENS, unheard_of=None)
    with counted(0):
        model(TOKENS, unheard_of=0.5)


def test_a_row_that_sees_no_key_gives_zeros() -> None:
    q, k, v = torch.randn(3, 1, 2, 6, 8)
    mask = torch.rand(1, 1, 6, 6) < 0.7
    mask[..., 0], mask[..., 4, :] = True, False
    with counted(1):
        y, _ = transformers.AttentionInterface()["tilejit_sdpa"](SimpleNamespace(), q, k, v, mask)
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2)
    torch.testing.assert_close(y, expected)
    assert not y[0, 4].any()


def test_takes_the_attention_of_the_swapped_model_only() -> None:
    model = small_model("llama", torch.float32)
    other = type(model)(model.config).eval()
    result = swap(model)
    with counted(0):
        other(TOKENS)
    assert result.attention == ["model.layers.0.self_attn", "model.layers.1.self_attn"]
    unswap(model)
    with counted(0):
        model(TOKENS)


@pytest.mark.parametrize(("family", "cause"), [("gpt_oss", "'eager'"), ("bloom", "own code")])
def test_names_the_attention_that_it_leaves(family: str, cause: str, caplog: Any) -> None:
    model = small_model(family, torch.float32)
    left = [why for name, why in swap(model).refused.items() if name.endswith(("attn", "tion"))]
    assert len(left) == 2
    assert cause in left[0]
    assert cause in caplog.text
