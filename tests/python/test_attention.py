from types import SimpleNamespace
from typing import Any

import pytest
import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward

import tilejit as tj
from comparisons import TOKENS, assert_within_rounding, counted
from small_models import small_model
from tilejit.transformers import _attention, _attention_graph, swap, unswap
from tilejit.transformers._attention import WITH_SINKS, WITH_SOFTCAP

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
EAGER_SETTINGS: dict[str, dict[str, Any]] = {
    "mimo_v2_flash": {"n_routed_experts": 6, "moe_intermediate_size": 32, "v_head_dim": 16},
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
    with counted(3):
        assert_within_rounding(generate(), expected)
    assert_within_rounding(model(prompt, attention_mask=seen).logits, every_logit)


def check_call(calls: int, is_causal: bool, *tensors: Any) -> None:
    q, k, _, _ = tensors
    module = SimpleNamespace(is_causal=is_causal, num_key_value_groups=q.shape[1] // k.shape[1])
    with counted(calls):
        actual, _ = transformers.AttentionInterface()["tilejit_sdpa"](module, *tensors)
    assert_within_rounding(actual, sdpa_attention_forward(module, *tensors)[0])


@pytest.mark.parametrize("shape", [None, (2, 1, 70, 9), (1, 6, 70, 9), (2, 1, 1, 9), (70, 9)])
def test_attends_in_both_directions_under_a_float_mask(shape: tuple[int, ...] | None) -> None:
    q, k, v = torch.randn(2, 6, 70, 8), torch.randn(2, 3, 9, 8), torch.randn(2, 3, 9, 5)
    check_call(1, False, q, k, v, shape and torch.randn(shape))


def test_a_row_that_is_hidden_by_a_finite_number_sees_every_key() -> None:
    mask = torch.full((6, 6), torch.finfo(torch.float32).min).triu()
    check_call(1, True, *torch.randn(3, 1, 2, 6, 8), mask)


@pytest.mark.parametrize(("keys", "calls"), [(20, 1), (31, 1), (9, 0)])
def test_with_no_mask_the_first_query_sees_the_first_key(keys: int, calls: int) -> None:
    check_call(calls, True, torch.randn(1, 2, 20, 8), *torch.randn(2, 1, 2, keys, 8), None)


def test_takes_a_long_prompt_in_one_call() -> None:
    check_call(1, True, *torch.rand(3, 1, 2, 3000, 8), None)


def test_sizes_of_batch_share_their_code() -> None:
    check_call(1, True, *torch.randn(3, 2, 2, 5, 8), None)
    compiles = tj.stats()["compiles"]
    for batch in 3, 9, 16:
        check_call(1, True, *torch.randn(3, batch, 2, 5, 8), None)
    assert tj.stats()["compiles"] == compiles


@pytest.mark.parametrize("masked", [False, True])
def test_a_target_that_keeps_the_scores_gets_a_prompt_in_pieces(
    masked: bool, monkeypatch: pytest.MonkeyPatch
) -> None:
    tj.set_default_engine(tj.Engine("a2a3-sim", fallback=False, cores=2))
    monkeypatch.setattr(_attention_graph, "SCORES_IN_A_PIECE", 2 * 4 * 15 * 6)
    q, (k, v) = torch.randn(2, 4, 15, 8), torch.randn(2, 2, 2, 15, 8)
    check_call(3, True, q, k, v, torch.randn(2, 1, 15, 15) if masked else None)


def test_leaves_other_devices_to_sdpa() -> None:
    attend = transformers.AttentionInterface()["tilejit_sdpa"]
    q = torch.randn(1, 2, 3, 8, device="meta")
    with counted(0):
        y, _ = attend(SimpleNamespace(is_causal=False), q, q, q, None)
    assert (y.shape, y.device) == (q.transpose(1, 2).shape, q.device)


def eager_model(family: str) -> Any:
    """Its first layer has a window, and its scores reach the cap if it has one."""
    settings: dict[str, Any] = {"num_attention_heads": 4, "head_dim": 24, "sliding_window": 5}
    if family in WITH_SOFTCAP:
        settings |= {"attn_logit_softcapping": 0.5, "query_pre_attn_scalar": 24}
    return small_model(family, torch.float32, **settings, **EAGER_SETTINGS.get(family, {}))


@pytest.mark.parametrize("family", WITH_SINKS + WITH_SOFTCAP)
def test_takes_sinks_and_softcaps_from_an_eager_function(family: str) -> None:
    model, other = eager_model(family), eager_model(family)
    seen = torch.ones_like(TOKENS)
    seen[0, :7] = 0

    def logits() -> torch.Tensor:
        prompt = model(TOKENS[:, :-1], attention_mask=seen[:, :-1])
        step = model(TOKENS[:, -1:], attention_mask=seen, cache=prompt.cache)
        return torch.cat([prompt.logits, step.logits], dim=1)

    expected = logits()
    for _, module, why_not in _attention.survey(model):  # Swapping the rest would take long.
        assert why_not is None
        _attention.take(module)
    with counted(2 * 2):
        assert_within_rounding(logits(), expected)
    with counted(0):
        other(TOKENS)


def test_an_eager_function_runs_when_its_weights_are_wanted() -> None:
    model = eager_model("gemma2")
    expected = model(TOKENS, output_attentions=True).attentions
    swap(model)
    with counted(2 + 2):  # Each layer, the last norm and the head.
        model(TOKENS)
    torch.testing.assert_close(model(TOKENS, output_attentions=True).attentions, expected)
    model.config.output_attentions = True
    torch.testing.assert_close(model(TOKENS).attentions, expected)
    model.config.output_attentions = False
    hooked = []
    model.model.layers[0].self_attn.register_forward_hook(lambda _, __, y: hooked.append(y[1]))
    model(TOKENS)
    torch.testing.assert_close(hooked[0], expected[0])


def test_leaves_an_eager_function_that_was_replaced(monkeypatch: pytest.MonkeyPatch) -> None:
    model = eager_model("gemma2")
    monkeypatch.setattr(f"{type(model).__module__}.eager_attention_forward", lambda *_: None)
    assert "has been replaced" in swap(model).refused["model.layers.0.self_attn"]


def test_does_not_stand_for_sdpa_in_a_model_that_has_sinks() -> None:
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


@pytest.mark.parametrize(("family", "cause"), [("llama", "'eager'"), ("bloom", "own code")])
def test_names_the_attention_that_it_leaves(family: str, cause: str, caplog: Any) -> None:
    model = small_model(family, torch.float32)
    model.set_attn_implementation("eager")
    left = [why for name, why in swap(model).refused.items() if name.endswith(("attn", "tion"))]
    assert len(left) == 2
    assert cause in left[0]
    assert cause in caplog.text
