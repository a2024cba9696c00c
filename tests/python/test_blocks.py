"""Decoder layers as one graph each, beside a stock model with its own cache."""

import copy
import gc
import logging
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Any
from unittest.mock import Mock

import pytest
import torch
import transformers
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

import tilejit as tj
from comparisons import TOKENS, assert_close, counted, errors
from small_models import HIDDEN, small_model
from tilejit.transformers import _blocks, _cache, swap

pytestmark = pytest.mark.usefixtures("no_gradients")

LAYERS, PROMPT = 3, 17
OUTSIDE = 2  # The graphs of the last norm and of the head.


def two_models(family: str = "qwen3_moe", **settings: Any) -> tuple[Any, Any]:
    settings = {"num_hidden_layers": LAYERS} | settings
    stock, ours = (small_model(family, torch.float32, **settings) for _ in range(2))
    swap(ours, strict=True)
    return stock, ours


class Decoding:
    """One model's way through TOKENS."""

    def __init__(self, model: Any, seen: torch.Tensor | None = None) -> None:
        self.model, self.seen, self.end = model, seen, 0
        self.cache = transformers.DynamicCache(config=model.config)

    def feed(self, count: int = 1, **options: Any) -> Any:
        start, self.end = self.end, self.end + count
        seen = None if self.seen is None else self.seen[:, : self.end]
        tokens = TOKENS[:, start : self.end]
        return self.model(tokens, attention_mask=seen, cache=self.cache, **options)

    def logits(self, *counts: int) -> torch.Tensor:
        return torch.cat([self.feed(count).logits for count in counts], dim=1)


def under_way() -> tuple[Decoding, Decoding]:
    """After a prompt and two steps, so that the first layer now runs the others."""
    stock, ours = map(Decoding, two_models())
    for each in stock, ours:
        each.logits(PROMPT, 1, 1)
    return stock, ours


def assert_same_caches(actual: Any, expected: Any) -> None:
    assert actual.get_seq_length() == expected.get_seq_length()
    for ours, theirs in zip(actual.layers, expected.layers, strict=True):
        assert_close(ours.keys, theirs.keys)
        assert_close(ours.values, theirs.values)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("qwen3_moe", {}),
        ("olmoe", {"clip_qkv": 1.0, "num_hidden_layers": 1}),
        ("deepseek_v3", {"num_hidden_layers": 2}),
        ("gpt_oss", {"sliding_window": 5, "num_hidden_layers": 2}),
        ("qwen3_moe", {"use_sliding_window": True, "sliding_window": 5}),
    ],
)
def test_each_layer_is_one_graph(family: str, settings: Any) -> None:
    stock, ours = map(Decoding, two_models(family, **settings))
    counts = PROMPT, 1, 1, 1, 1
    with counted(len(counts) * (ours.model.config.num_hidden_layers + OUTSIDE)):
        actual = ours.logits(*counts)
    assert_close(actual, stock.logits(*counts))
    assert_same_caches(ours.cache, stock.cache)


def test_follows_padding_and_a_prompt_in_pieces(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_cache, "MIN_ROOM", 2)  # So that the cache moves on the way.
    seen = torch.ones_like(TOKENS)
    seen[0, :3] = 0
    stock, ours = (Decoding(model, seen) for model in two_models())
    counts = 4, 5, 1, 1, 1, 1, 1, 2, 1, 1, 1
    with counted(len(counts) * (LAYERS + OUTSIDE)):
        actual = ours.logits(*counts)
    assert_close(actual[:, 3:], stock.logits(*counts)[:, 3:])


def test_in_bf16_it_is_as_close_to_f32_as_the_stock_model() -> None:
    stock = small_model("granitemoe", torch.bfloat16)
    exact, ours = copy.deepcopy(stock).float(), copy.deepcopy(stock)
    swap(ours, strict=True)
    expected = Decoding(exact).logits(PROMPT, 1, 1, 1)
    with counted(4 * (2 + OUTSIDE)):
        actual = Decoding(ours).logits(PROMPT, 1, 1, 1)
    theirs = errors(Decoding(stock).logits(PROMPT, 1, 1, 1).float(), expected)
    assert errors(actual.float(), expected).median() <= theirs.median()


def test_a_step_does_not_copy_the_cache() -> None:
    _, ours = under_way()
    before = [layer.keys for layer in ours.cache.layers]
    ours.feed()
    assert [it.data_ptr() for it in before] == [it.keys.data_ptr() for it in ours.cache.layers]


@pytest.mark.parametrize(
    "options",
    [{"num_beams": 2}, {"cache_implementation": "static"}, {"prompt_lookup_num_tokens": 2}],
    ids=["beams", "static", "lookup"],
)
def test_generates_the_stock_tokens(options: Any) -> None:
    prompt = TOKENS[:1, :9].repeat(1, 2)
    stock, ours = (it.generate(prompt, max_new_tokens=6, **options) for it in two_models())
    assert torch.equal(ours, stock)


def test_a_cropped_cache_leaves_earlier_views_as_they_were() -> None:
    stock, ours = under_way()
    view = ours.cache.layers[1].keys
    before = view.clone()
    for each in stock, ours:
        each.cache.crop(-2)
    assert_close(ours.logits(1, 1), stock.logits(1, 1))
    assert torch.equal(view, before)


def test_copies_of_a_cache_go_their_own_ways() -> None:
    stock, ours = under_way()
    twin = copy.copy(ours)
    twin.cache = copy.copy(ours.cache)
    twin.cache.layers = [copy.copy(layer) for layer in ours.cache.layers]  # They share tensors.
    first = ours.logits(1)
    twin.end = 0
    twin.feed()
    assert_close(torch.cat([first, ours.logits(1)], dim=1), stock.logits(1, 1))


def test_the_first_layer_of_a_step_runs_the_others(monkeypatch: pytest.MonkeyPatch) -> None:
    stock, ours = under_way()
    launched, commit = [], _cache.Append.commit

    def spy(append: _cache.Append) -> None:
        launched.append(tj.stats()["calls"])
        commit(append)

    monkeypatch.setattr(_cache.Append, "commit", spy)
    before = tj.stats()["calls"]
    assert_close(ours.logits(1), stock.logits(1))
    assert launched == [before + LAYERS] * LAYERS


def last(model: Any) -> Any:
    return model.model.layers[-1]


def output_weight(model: Any) -> Any:
    return last(model).self_attn.o_proj.weight


def shift_the_last_layer_from_the_first(model: Any) -> None:
    model.model.layers[0].register_forward_hook(
        lambda *_: setattr(last(model).self_attn, "scaling", 2.0)
    )


def exchange_indices(model: Any) -> None:
    _, second, third = (layer.self_attn for layer in model.model.layers)
    second.layer_idx, third.layer_idx = 2, 1


CHANGES: dict[str, Callable[[Any], object]] = {
    "scaling": lambda it: setattr(last(it).self_attn, "scaling", 2.0),
    "router": lambda it: setattr(last(it).mlp.gate, "norm_topk_prob", False),
    "values": lambda it: output_weight(it).neg_(),
    "storage": lambda it: setattr(output_weight(it), "data", -output_weight(it).data),
    "strides": lambda it: setattr(output_weight(it), "data", output_weight(it).data.T),
    "hook inside": lambda it: last(it).self_attn.o_proj.register_forward_hook(lambda *a: -a[2]),
    "hook in place": lambda it: it.model.layers[1].register_forward_hook(lambda *a: a[2].neg_()),
    "hook on a later layer": shift_the_last_layer_from_the_first,
    "index": exchange_indices,
    "order": lambda it: setattr(it.model, "layers", it.model.layers[::-1]),
    "early exit": lambda it: setattr(it.config, "num_hidden_layers", 2),
}


@pytest.mark.parametrize("change", CHANGES)
def test_follows_a_change_between_steps(change: str) -> None:
    stock, ours = under_way()
    unchanged = under_way()[0].logits(1, 1)
    for each in stock, ours:
        CHANGES[change](each.model)
    expected = stock.logits(1, 1)
    assert errors(unchanged, expected).max() > 0.01
    assert_close(ours.logits(1, 1), expected)
    assert_same_caches(ours.cache, stock.cache)


def loop(layers: Any, x: torch.Tensor, turns: Any, cache: Any, twist: str | None) -> torch.Tensor:
    for place, layer in enumerate(layers):
        if place == 1 and twist == "skip":
            continue
        if place == 1 and twist == "in place":  # As vision-language models do.
            x.mul_(3)
        if place == 1 and twist == "other arguments":
            turns = turns[::-1]
        x = layer(x, position_embeddings=turns, cache=cache)
    return x


@pytest.mark.parametrize("twist", ["skip", "in place", "other arguments"])
def test_follows_a_loop_that_does_not_do_as_foreseen(twist: str) -> None:
    in_transformers = FunctionType(loop.__code__, {"__name__": "transformers.models.some"})
    x = torch.randn(2, 1, HIDDEN)
    turns = tuple(torch.randn(2, 1, 1, HIDDEN // 2))
    stock, ours = under_way()
    with torch.inference_mode():
        for now in None, twist:
            expected, actual = (
                in_transformers(it.model.model.layers, x, turns, it.cache, now)
                for it in (stock, ours)
            )
            assert_close(actual, expected)
    assert_same_caches(ours.cache, stock.cache)


def test_collects_the_outputs_of_parts_and_is_one_graph_again() -> None:
    stock, ours = under_way()
    wanted = {"output_hidden_states": True, "output_router_logits": True}
    actual, expected = ours.feed(**wanted), stock.feed(**wanted)
    for name in "hidden_states", "router_logits":
        assert_close(torch.stack(actual[name]), torch.stack(expected[name]))
    with counted(LAYERS + OUTSIDE):
        assert_close(ours.logits(1), stock.logits(1))


def test_a_block_of_experts_is_one_graph_in_a_layer_that_is_not(caplog: Any) -> None:
    stock, ours = two_models(num_hidden_layers=1)
    last(ours).input_layernorm.register_forward_hook(lambda *_: None)
    with caplog.at_level(logging.INFO, "tilejit"), counted(4 + 4 + 1 + 1 + OUTSIDE):
        assert_close(ours(TOKENS).logits, stock(TOKENS).logits)
    assert "Qwen3MoeDecoderLayer runs its own code: 'input_layernorm' has a hook" in caplog.text


def test_deleting_a_model_and_its_cache_frees_them_at_once() -> None:
    gc.disable()
    try:
        ours = under_way()[1]
        ours.model.config.num_hidden_layers = 2  # The third is then run, but never called.
        ours.feed()
        held = [*ours.model.parameters(), ours.cache, ours.cache.layers[2].keys]
        references = list(map(weakref.ref, held))
        del ours, held
        assert all(it() is None for it in references)
    finally:
        gc.enable()


def test_a_weight_that_is_replaced_is_freed_at_once() -> None:
    ours = under_way()[1]
    weight = output_weight(ours.model)
    storage = StorageWeakRef(weight.untyped_storage())
    weight.data = weight.data.clone()
    assert storage.expired()


def decoder_layers(code: Callable[..., Any], count: int = 1) -> Any:
    kind = type("SomeDecoderLayer", (nn.Module,), {"forward": code})
    layers = nn.ModuleList(kind() for _ in range(count)).eval()
    for index, layer in enumerate(layers):
        layer.layer_idx, layer.gains = index, [2.0, 3.0]
    swap(layers)
    return layers


def through_a_view(self: Any, x: torch.Tensor) -> torch.Tensor:
    y = x * 2
    y[..., :4].mul_(3)
    return y


def in_place(self: Any, x: torch.Tensor) -> torch.Tensor:
    y = x * 2
    y /= y.abs().sum(-1, keepdim=True)
    return y


@pytest.mark.parametrize(
    ("code", "calls"),
    [
        (lambda self, x: x * self.gains[self.layer_idx], 2),
        (lambda self, x: x * (2 if self.layer_idx % 2 else 3), 2),
        (in_place, 2),
        (through_a_view, 0),
        (lambda self, x: x.contiguous().mul_(2), 0),
        (lambda self, x: x[:, :1100] * 2, 0),
        (lambda self, x: x * x.shape[1], 0),
        (lambda self, x: x * 2 if x.shape[1] > 1050 else x * 3, 0),
        (lambda self, x: x.transpose(1, 2).softmax(-1).transpose(1, 2), 0),
    ],
    ids=["index", "parity", "in place", "view", "input", "slice", "size", "branch", "tokens"],
)
def test_a_layer_computes_what_its_code_does(code: Any, calls: int) -> None:
    x = torch.randn(2, 1200, 8)
    with counted(calls):
        for layer in decoder_layers(code, count=2):
            ours, theirs = x.clone(), x.clone()
            torch.testing.assert_close((layer(ours), ours), (code(layer, theirs), theirs))


def test_stops_tracing_for_an_argument_that_keeps_changing(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(_blocks, "MAX_KINDS", 2)
    (layer,), x = decoder_layers(lambda self, x, step: x * step), torch.randn(1, 2, 8)
    for step, calls in (1, 1), (2, 1), (3, 0), (1, 1):
        with counted(calls):
            torch.testing.assert_close(layer(x, step), x * step)


def test_layers_that_are_alike_are_traced_once(monkeypatch: pytest.MonkeyPatch) -> None:
    ours = two_models(rms_norm_eps=1e-4)[1]  # No other test's model has this trace.
    trace = Mock(wraps=_blocks._trace)
    monkeypatch.setattr(_blocks, "_trace", trace)
    Decoding(ours).logits(PROMPT, 1, 1)
    assert trace.call_count == 1
