"""A model's folder gives what transformers computes from it, or a refusal that names the cause."""

import inspect
import json
import re
from typing import Any

import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers.activations import ACT2CLS

from model_folders import Folder, experts_block
from model_keys import KEYS, MULTIMODAL, without
from small_models import FAMILIES, HIDDEN, randomize, small_model

# transformers turns these into a list of the layers' types, and does not keep them.
FOLDED_KEYS = {"num_hash_layers", "moe_layer_freq", "hybrid_override_pattern"}
LISTS = ("mlp_layer_types", "moe_layer_freq")
# Their defaults are large, or there is none.
SIZE_KEYS = {
    key
    for keys in KEYS.values()
    for key in keys
    if key.endswith(("_size", "_experts", "hidden_layers", "_group", "_per_tok", "_moe_block"))
} - {"moe_latent_size", "n_shared_experts"}

pytestmark = pytest.mark.usefixtures("no_gradients")


@pytest.mark.parametrize("family", KEYS)
def test_the_keys_here_are_all_that_the_block_reads(
    family: str, folder: Folder, monkeypatch: pytest.MonkeyPatch
) -> None:
    model = folder.configure(family, KEYS[family])
    config = model.config.get_text_config()
    defaults = type(config)()
    assert all(getattr(defaults, key, None) != value for key, value in KEYS[family].items())
    read: set[str] = set()
    lookup: Any = type(config).__getattribute__

    def record(it: Any, key: str) -> Any:
        read.add(key)
        return lookup(it, key)

    name, block = experts_block(model)
    parts = block.children() if hasattr(block, "outside") else [block]
    with monkeypatch.context() as patch, torch.device("meta"):
        patch.setattr(type(config), "__getattribute__", record)
        for part in (it for it in parts if "Norm" not in type(it).__name__):
            takes_layer = "layer_idx" in inspect.signature(type(part)).parameters
            type(part)(config, *[int(re.findall(r"\d+", name)[0])][:takes_layer])

    def meanings(keys: Any) -> set[str]:
        return {config.attribute_map.get(key, key) for key in keys}

    # Jitter is for training alone. Gemma 4's widths are tested below.
    apart = {"router_jitter_noise", "use_double_wide_mlp", "num_kv_shared_layers", "layer_types"}
    assert meanings(read) & set(vars(config)) <= meanings(KEYS[family]) | apart


@pytest.mark.parametrize("fused", [False, True], ids=["published", "fused"])
@pytest.mark.parametrize("family", KEYS)
def test_every_key_at_another_value(family: str, fused: bool, folder: Folder) -> None:
    folder.check(folder.save_block(family, KEYS[family], fused), target="eigen" if fused else "cpu")


@pytest.mark.parametrize("family", KEYS)
def test_every_rule_at_its_default(family: str, folder: Folder) -> None:
    sizes = {key: value for key, value in KEYS[family].items() if key in SIZE_KEYS}
    folder.check(folder.save_block(family, sizes))


@pytest.mark.parametrize("family", KEYS)
def test_an_absent_key_has_the_default_of_transformers(family: str, folder: Folder) -> None:
    def graphs(settings: dict[str, Any]) -> list[str]:
        folder.write_config(family, settings)
        runs = [folder.tool("graph", *layer) for layer in ([], ["--layer", "999"])]
        return [it.stdout + it.stderr for it in runs]

    for key in KEYS[family].keys() - FOLDED_KEYS:
        # A list of the layers' types has to be as long as the model.
        lists = [it for it in KEYS[family] if key == "num_hidden_layers" and it.startswith(LISTS)]
        settings = without(KEYS[family], key, *lists)
        absent = graphs(settings)
        assert absent == graphs(settings | {key: getattr(folder.config(), key)}), key


@pytest.mark.parametrize(("family", "key"), [(it, key) for it in FAMILIES for key in KEYS[it]])
def test_a_key_that_is_absent(family: str, key: str, folder: Folder) -> None:
    block = folder.save_block(family, without(KEYS[family], key))
    config = folder.config()
    if getattr(config, key) is None:  # transformers cannot run without it either.
        assert f"does not give '{key}'" in folder.refusal()
        return
    folder.check(block)
    past = str(config.num_hidden_layers)
    assert f"from 0 to {int(past) - 1}\n" in folder.tool("graph", "--layer", past).stderr


@pytest.mark.parametrize("family", KEYS)
def test_the_keys_of_other_families_change_nothing(family: str, folder: Folder) -> None:
    others = {key: value for keys in KEYS.values() for key, value in keys.items()}
    others |= {"moe_intermediate_size": 16, "intermediate_size": 24, "norm_topk_prob": True}
    others |= {"num_experts": 16, "num_local_experts": 24}  # Some families take either.
    others = without(others, "layers_block_type", "mlp_layer_types")  # transformers checks these.
    folder.check(folder.save_block(family, others | KEYS[family]))


@pytest.mark.parametrize("score", ["sigmoid", "sqrtsoftplus"])
def test_a_layer_that_routes_by_token(score: str, folder: Folder) -> None:
    block = folder.save_block("deepseek_v4", KEYS["deepseek_v4"] | {"scoring_func": score}, layer=1)
    assert block.is_hash
    folder.check(block, target="cpu", layer=1)


def test_a_layer_with_a_wider_mlp(folder: Folder) -> None:
    kinds = ["sliding_attention", "full_attention"] * 2 + ["full_attention"]
    wider = {"use_double_wide_mlp": True, "num_kv_shared_layers": 2, "layer_types": kinds}
    for layer, width in (2, 24), (3, 48):
        block = folder.save_block("gemma4", KEYS["gemma4"] | wider, layer=layer)
        assert block.mlp.intermediate_size == width
        folder.check(block, layer=layer)


def test_experts_that_are_published_transposed(folder: Folder) -> None:
    # Gate and up together are square, so only `down` shows the order.
    block = folder.save_block(
        "qwen3_vl_moe", KEYS["qwen3_vl_moe"] | {"moe_intermediate_size": 16}, fused=True
    )
    stored = load_file(folder.weights)
    folder.change({name: it.mT for name, it in stored.items() if ".experts." in name})
    folder.check(block, target="cpu")


def test_layers_of_the_same_number_elsewhere_are_not_the_blocks(folder: Folder) -> None:
    block = folder.save_block("qwen3_5_moe", KEYS["qwen3_5_moe"])
    others = ["mtp.layers.0.mlp.gate.weight", "model.visual.layers.0.mlp.fc1.weight"]
    folder.change(dict.fromkeys(others, torch.ones(1)))
    folder.check(block)


@pytest.mark.parametrize("family", sorted(MULTIMODAL))
def test_with_no_weights_the_names_are_the_published_ones(family: str, folder: Folder) -> None:
    folder.save_block(family, KEYS[family])
    layer = re.findall(r".*?\.\d+\.", next(iter(load_file(folder.weights))))[0]
    layer = layer.replace("blocks", "layers")  # transformers' slip, in saving Kimi K2.5.
    folder.weights.unlink()
    sources = re.findall(r'from "(.*)"', folder.tool("graph").stdout)
    assert sources
    assert all(it.startswith(layer) for it in sources)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("deepseek_v3", {"norm_topk_prob": None}),
        ("deepseek_v3", {"n_shared_experts": 0}),
        ("deepseek_v3", {"n_group": 1, "topk_group": 1}),
        ("deepseek_v2", {"n_shared_experts": 0}),
        ("qwen2_moe", {"shared_expert_intermediate_size": 0, "mlp_only_layers": None}),
        ("gpt_oss", {"swiglu_limit": float("inf")}),
        ("gpt_oss", {"swiglu_limit": {"__float__": "Infinity"}}),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_a_value_at_the_edge(family: str, settings: Any, folder: Folder) -> None:
    folder.check(folder.save_block(family, KEYS[family] | settings), target="cpu")


@pytest.mark.parametrize("name", ACT2CLS)
def test_each_activation(name: str, folder: Folder) -> None:
    if name in ("laplace", "prelu", "xielu"):
        config = {"model_type": "mixtral", "hidden_act": name}
        (folder.path / "config.json").write_text(json.dumps(config))
        assert f'"{name}" has no op' in folder.refusal()
        return
    block = folder.save_block("mixtral", KEYS["mixtral"] | {"hidden_act": name}, fused=True)
    block.experts.gate_up_proj.mul_(12)  # So that it reaches any clamp.
    folder.change(block.state_dict(prefix="model.layers.0.mlp."))
    folder.check(block)


@pytest.mark.parametrize("published", [True, False])
@pytest.mark.parametrize("family", FAMILIES)
def test_each_way_to_save(family: str, published: bool, folder: Folder) -> None:
    model = small_model(family, torch.float32)
    model.save_pretrained(folder.path, max_shard_size="100KB")
    randomize(model, gain=2)
    # This leaves the old index behind, and with no head the names lack "model.".
    (model.model if published else model).save_pretrained(
        folder.path, save_original_format=published
    )
    folder.check(experts_block(model)[1])


@pytest.mark.parametrize("family", ["deepseek_v2", "deepseek_v3", "gpt_oss", "qwen2_moe"])
@pytest.mark.parametrize("other", [torch.float32, torch.float16, torch.bfloat16], ids=str)
def test_types_come_from_the_file(family: str, other: torch.dtype, folder: Folder) -> None:
    block = folder.save_block(family, KEYS[family] | {"dtype": "bfloat16"}, fused=True)
    stored = {
        name: it.to(torch.bfloat16 if name.endswith(("_proj", "_proj.weight")) else other)
        for name, it in load_file(folder.weights).items()
    }
    folder.change(dict(stored))
    block.load_state_dict({name.split(".mlp.")[1]: it for name, it in stored.items()})
    folder.check(block, torch.bfloat16, "cpu")
    folder.check(block, torch.float32, "cpu")


def test_with_no_dtype_in_the_config_the_weights_decide(folder: Folder) -> None:
    folder.save_block("olmoe", KEYS["olmoe"] | {"dtype": None})
    assert "input  x: f32[" in folder.tool("graph").stdout


@pytest.mark.parametrize("rows", [8, 16])  # A block of 16 holds both gate and up.
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float8_e8m0fnu], ids=str)
def test_fused_experts_in_block_fp8(rows: int, dtype: torch.dtype, folder: Folder) -> None:
    fp8 = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [rows, 32]}}
    block = folder.save_block("deepseek_v3", KEYS["deepseek_v3"] | fp8, fused=True)
    weight = block.experts.gate_up_proj  # The others stay floats.
    scales = 2.0 ** torch.randint(-6, -2, (len(weight), 16 // rows, 1))
    codes = torch.randn_like(weight).to(torch.float8_e4m3fn)
    weight.copy_(codes.float() * scales.repeat_interleave(rows, 1))
    name = "model.layers.2.mlp.experts.gate_up_proj"
    folder.change({name: codes, f"{name}_scale_inv": scales.to(dtype)})
    folder.check(block, target="cpu")


@pytest.mark.parametrize(
    ("name", "tensor", "cause"),
    [
        ("gate.bias", torch.ones(6), "does not use the checkpoint's"),
        ("experts.6.up_proj.weight", torch.ones(1), "does not use the checkpoint's"),
        ("experts.1.up_proj.weight_scale", torch.ones(1), "does not use the checkpoint's"),
        ("experts.1.up_proj.weight", None, "which the checkpoint lacks"),
        ("gate.weight", None, "which the checkpoint lacks"),
        ("gate.weight", torch.ones(7, HIDDEN), f"call for [6, {HIDDEN}]"),
        ("gate.weight", torch.ones(6, HIDDEN, dtype=torch.int8), "is i8["),
    ],
)
def test_a_tensor_that_does_not_fit(name: str, tensor: Any, cause: str, folder: Folder) -> None:
    small_model("qwen3_moe", torch.float32).save_pretrained(folder.path)
    folder.change({f"model.layers.0.mlp.{name}": tensor})
    refusal = folder.refusal()
    assert name in refusal
    assert cause in refusal
    assert folder.tool("graph", "--layer", "1").returncode == 0


def test_an_adapter_of_the_layer_is_refused(folder: Folder) -> None:
    small_model("qwen3_moe", torch.float32).save_pretrained(folder.path, max_shard_size="100KB")
    name = "base_model.model.model.layers.0.mlp.experts.lora_A.weight"
    save_file({name: torch.ones(1)}, folder.path / "adapter_model.safetensors")
    assert name in folder.refusal()
