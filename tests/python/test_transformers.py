import copy
import importlib
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest
import torch
import transformers
from transformers.activations import ACT2FN

import tilejit as tj
from comparisons import TOKENS, assert_within_rounding, counted
from small_models import FAMILIES, HIDDEN, INNER, randomize, small_model
from tilejit.transformers import swap, unswap

pytestmark = pytest.mark.usefixtures("no_gradients")


def expert_layers(model: Any) -> list[Any]:
    return [module for module in model.modules() if hasattr(module, "_apply_gate")]


def hold_routing(model: Any) -> None:
    """Have every pass take the experts of the first, since rounding can tip a near-tie."""
    first: dict[Any, Any] = {}
    for module in expert_layers(model):
        module.register_forward_pre_hook(
            lambda module, given: (given[0], *first.setdefault(module, given[1:]))
        )


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["f32", "bf16"])
@pytest.mark.parametrize("family", FAMILIES)
def test_gives_the_logits_of_the_eager_path(family: str, dtype: torch.dtype) -> None:
    model = small_model(family, dtype)
    if dtype is not torch.float32:
        hold_routing(model)
    expected = model(TOKENS).logits
    model.set_experts_implementation("tilejit")
    with counted(len(expert_layers(model))):
        assert_within_rounding(model(TOKENS).logits, expected)

    result = swap(model, blocks=False, strict=True)
    with counted(len(result.swapped) + model.config.num_hidden_layers):
        assert_within_rounding(model(TOKENS).logits, expected)

    expert_layers(model)[-1].down_proj[::4].neg_()  # Seen, as the weights are the model's own.
    with pytest.raises(AssertionError):
        assert_within_rounding(model(TOKENS).logits, expected)


@pytest.mark.parametrize("target", ["a2a3-sim", "a5-sim"])
def test_gives_them_on_the_ascend_simulators(target: str) -> None:
    tj.set_default_engine(tj.Engine(target, fallback=False, cores=2))
    model = small_model("qwen3_moe", torch.bfloat16)
    hold_routing(model)
    expected, cycles = model(TOKENS).logits, tj.stats()["cycles"]
    model.set_experts_implementation("tilejit")
    with counted(2):
        assert_within_rounding(model(TOKENS).logits, expected)
    assert tj.stats()["cycles"] > cycles


def test_is_chosen_when_a_model_is_loaded(tmp_path: Path) -> None:
    stock = small_model("olmoe", torch.float32)
    stock.save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, experts_implementation="tilejit"
    )
    with counted(2 * 5):
        generated = model.generate(TOKENS, max_new_tokens=5, do_sample=False)
    assert torch.equal(generated, stock.generate(TOKENS, max_new_tokens=5, do_sample=False))
    with torch.enable_grad():
        assert_within_rounding(model(TOKENS).logits, stock(TOKENS).logits)


def test_runs_one_sequence_with_no_more_kernels_than_a_batch() -> None:
    model = small_model("qwen3_moe", torch.float32, mlp_only_layers=[0])
    expected, launches = model(TOKENS).logits, []
    swap(model, attention=False, blocks=False)
    for batch in 1, 2:
        before = tj.stats()["launches"]
        assert_within_rounding(model(TOKENS[:batch]).logits, expected[:batch])
        launches.append(tj.stats()["launches"] - before)
    assert launches[0] == launches[1]


def test_a_swapped_model_compiles_whole() -> None:
    model = small_model("qwen3_moe", torch.float32, num_hidden_layers=1)
    expected = model(TOKENS).logits
    calls = len(swap(model).swapped)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    with counted(calls):
        assert_within_rounding(compiled(TOKENS, use_cache=False).logits, expected)


def test_swaps_a_norm_that_has_no_weights() -> None:
    norm, x = torch.nn.LayerNorm(16, elementwise_affine=False), torch.randn(3, 16)
    expected = norm(x)
    swap(norm, strict=True)
    with counted(1):
        assert_within_rounding(norm(x), expected)


def modeling_class(model_type: str, name: str) -> Any:
    source = importlib.import_module(f"transformers.models.{model_type}.modeling_{model_type}")
    return getattr(source, name)


def registered_experts(model_type: str, name: str, **settings: Any) -> Any:
    sizes = dict.fromkeys(["hidden_size", "moe_hidden_size"], HIDDEN)
    sizes |= dict.fromkeys(["intermediate_size", "moe_intermediate_size"], INNER)
    sizes |= dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 4)
    config = SimpleNamespace(
        hidden_act="silu", _experts_implementation="eager", **sizes, **settings
    )
    experts = modeling_class(model_type, name)(config)
    randomize(experts, gain=3)
    return experts


def run_both_ways(experts: Any, highest_id: int = 3, stock: str = "eager") -> None:
    x, shares = torch.randn(30, HIDDEN), torch.rand(30, 2)
    ids = torch.rand(30, highest_id + 1).argsort()[:, :2]
    ids[ids.amin(dim=1) > 3, 0] = 1  # A token with no expert here would have no relative error.
    experts.config._experts_implementation = stock
    expected = experts(x, ids, shares)
    experts.config._experts_implementation = "tilejit"
    with counted(1):
        assert_within_rounding(experts(x, ids, shares), expected)


@pytest.mark.parametrize(
    ("model_type", "name", "settings"),
    [
        ("aria", "AriaExperts", {"moe_num_experts": 4}),
        ("deepseek_v4", "DeepseekV4Experts", {"swiglu_limit": 2.0}),
        ("ergo", "ErgoExperts", {"rms_norm_eps": 1e-6}),
        ("muse_spark", "MuseSparkExperts", {"post_norm_eps": 1e-6}),
        ("nemotron_h", "NemotronHExperts", {"mlp_hidden_act": "relu2", "moe_latent_size": None}),
    ],
)
def test_follows_other_layouts_gates_and_norms(model_type: str, name: str, settings: Any) -> None:
    run_both_ways(registered_experts(model_type, name, **settings))


@pytest.mark.parametrize(
    "activation", ["gelu", "gelu_new", "gelu_pytorch_tanh", "gelu_10", "relu6"]
)
def test_follows_activations_and_skips_slots_of_other_ranks(activation: str) -> None:
    experts = registered_experts("mixtral", "MixtralExperts")
    experts.act_fn = ACT2FN[activation]
    run_both_ways(experts, highest_id=4)


def test_refuses_experts_by_name() -> None:
    experts = registered_experts("mixtral", "MixtralExperts")
    del experts.act_fn
    experts.act_fn = torch.sin
    with pytest.raises(tj.RefusedError, match=r"MixtralExperts: .*'sin'"):
        run_both_ways(experts)
    experts.act_fn = lambda x: x / x.mean(0, keepdim=True)
    with pytest.raises(tj.RefusedError, match=r"MixtralExperts: .*'mean'"):
        swap(experts)
    experts.act_fn = torch.relu
    with pytest.raises(tj.RefusedError, match=r"torch\.float64"):
        swap(experts.double())


def test_swaps_linear_layers_mlps_and_norms_and_back() -> None:
    model = small_model("qwen3_moe", torch.float32, mlp_only_layers=[0])
    expected, names = model(TOKENS).logits, list(model.state_dict())
    swapped = swap(model, attention=False, blocks=False).swapped
    assert {"lm_head", "model.norm", "model.layers.0.mlp", "model.layers.1.mlp.experts"} < {
        *swapped
    }
    assert "model.layers.0.mlp.up_proj" not in swapped  # It runs fused in its MLP.
    assert list(model.state_dict()) == names

    twin = copy.deepcopy(model)
    model.resize_token_embeddings(60, mean_resizing=False)
    assert_within_rounding(model(TOKENS).logits[..., :50], expected)
    with counted(len(swapped)):
        assert twin.bfloat16()(TOKENS).logits.dtype is torch.bfloat16
    unswap(model)
    with counted(0):
        assert_within_rounding(model(TOKENS).logits[..., :50], expected)


def test_swaps_pytorchs_own_layers_and_names_what_it_leaves(caplog: Any) -> None:
    nn = torch.nn
    model = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.RMSNorm(8), nn.GroupNorm(2, 8))
    randomize(model)
    x = torch.randn(5, 8)
    expected = model(x)
    with pytest.raises(tj.RefusedError, match="3: tilejit cannot run GroupNorm"):
        swap(model, strict=True)
    with counted(0):
        model(x)
    result = swap(model)
    assert (result.swapped, list(result.refused)) == (["0", "1", "2"], ["3"])
    assert "3 stays with PyTorch" in caplog.text
    with counted(3):
        assert_within_rounding(model(x), expected)


def test_keeps_the_hooks_inside_an_mlp() -> None:
    model = small_model("qwen3_moe", torch.float32, mlp_only_layers=[0])
    model.model.layers[0].mlp.up_proj.register_forward_hook(lambda module, given, y: y + 1)
    expected = model(TOKENS).logits
    result = swap(model)
    assert "'up_proj' has a hook" in result.refused["model.layers.0.mlp"]
    assert "model.layers.0.mlp.up_proj" in result.swapped
    assert_within_rounding(model(TOKENS).logits, expected)


def test_skips_every_id_of_another_rank() -> None:
    experts = registered_experts("mixtral", "MixtralExperts")
    experts._is_expert_parallel = True
    run_both_ways(experts, highest_id=11, stock="grouped_mm")


@pytest.mark.parametrize("way", ["load", "set", "swap"])
def test_runs_the_experts_of_llama_4(way: str, tmp_path: Path) -> None:
    model = small_model("llama4_text", torch.float32)
    expected, calls = model(TOKENS).logits, 2
    if way == "load":
        model.save_pretrained(tmp_path)
        model = type(model).from_pretrained(tmp_path, experts_implementation="tilejit")
    elif way == "set":
        model.set_experts_implementation("tilejit")
    else:
        swapped = swap(model, attention=False).swapped
        assert "model.layers.1.feed_forward.experts" in swapped
        calls = len(swapped)
    with counted(calls):
        assert_within_rounding(model(TOKENS).logits, expected)
    model.set_experts_implementation("eager")
    with counted(calls - 2):
        model(TOKENS)


def test_names_experts_that_are_not_on_the_registry(caplog: Any) -> None:
    model = small_model("jetmoe", torch.float32, kv_channels=16)
    model.set_experts_implementation("tilejit")
    assert "JetMoeParallelExperts stays with PyTorch" in caplog.text
    caplog.clear()
    type(model)._from_config(model.config, experts_implementation="tilejit")
    assert "JetMoeParallelExperts stays with PyTorch" in caplog.text


@pytest.mark.parametrize(
    ("model_type", "name", "settings"),
    [
        ("qwen3_next", "Qwen3NextRMSNormGated", {}),
        ("qwen4", "Qwen4TextRMSNormGated", {"activation": "sigmoid"}),
        ("mamba2", "Mamba2RMSNormGated", {"group_size": 8}),
    ],
)
def test_runs_gated_norms(model_type: str, name: str, settings: Any) -> None:
    norm = modeling_class(model_type, name)(24, **settings)
    randomize(norm)
    x, gate = torch.randn(2, 3, 5, 24)
    calls = (x, gate), (x[0], gate[0]), (x[:1], gate[:1]), (x, gate[:1])
    expected = [norm(x, gate) for x, gate in calls]
    assert swap(norm, strict=True).swapped == [""]
    with counted(3):  # A gate that is broadcast stays with PyTorch.
        actual = [norm(x, gate=gate) for x, gate in calls]
    for pair in zip(actual, expected, strict=True):
        assert_within_rounding(*pair)
