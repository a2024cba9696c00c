"""A model's folder gives what transformers computes from it, or a refusal that names the cause."""

import json
import subprocess
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.activations import ACT2CLS
from transformers.core_model_loading import revert_weight_conversion

from checkpoints import EXACT_TOLERANCE, TOOL, compare, f32_reference
from small_models import FAMILIES, HIDDEN, randomize, small_model

F32_TOLERANCE = 1e-4

# For each family, every key that its block reads, at a value that is not the default.
SIZES = {"num_hidden_layers": 5, "hidden_size": 32, "num_experts_per_tok": 3}
GATED = SIZES | {"hidden_act": "gelu"}
DEEPSEEK = GATED | {
    "first_k_dense_replace": 2,
    "moe_intermediate_size": 8,
    "n_routed_experts": 48,
    "n_shared_experts": 3,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 1.5,
}
QWEN = GATED | {
    "decoder_sparse_step": 2,
    "mlp_only_layers": [1],
    "moe_intermediate_size": 8,
    "num_experts": 10,
    "norm_topk_prob": True,
}
MIXTRAL = {"intermediate_size": 8, "num_local_experts": 6}
KEYS: dict[str, dict[str, Any]] = {
    "deepseek_v2": DEEPSEEK | {"topk_method": "group_limited_greedy", "mlp_bias": True},
    "deepseek_v3": DEEPSEEK | {"norm_topk_prob": False},
    "gpt_oss": SIZES | MIXTRAL | {"swiglu_alpha": 0.75, "swiglu_limit": 0.5},
    "granitemoe": GATED | MIXTRAL,
    "mixtral": GATED | MIXTRAL,
    "olmoe": GATED | {"intermediate_size": 8, "num_experts": 10, "norm_topk_prob": True},
    "qwen2_moe": QWEN | {"shared_expert_intermediate_size": 24},
    "qwen3_moe": QWEN,
}
ATTENTION = {"num_attention_heads": 2, "num_key_value_heads": 2}

pytestmark = pytest.mark.usefixtures("no_gradients")


def experts_block(model: Any) -> tuple[str, Any]:
    """Return the name and the module of the first block that has experts."""
    return next((name, it) for name, it in model.named_modules() if hasattr(it, "experts"))


class Folder:
    def __init__(self, work: Path) -> None:
        self.work, self.path = work, work / "model"
        self.path.mkdir()
        self.weights = self.path / "model.safetensors"

    def configure(self, family: str, settings: dict[str, Any]) -> Any:
        """Write a config, and return transformers' model of it, which has no weights."""
        config = {"model_type": family, "dtype": "float32"} | ATTENTION | settings
        (self.path / "config.json").write_text(json.dumps(config))
        with torch.device("meta"):
            return transformers.AutoModelForCausalLM.from_config(
                transformers.AutoConfig.from_pretrained(self.path), experts_implementation="eager"
            )

    def save_block(self, family: str, settings: dict[str, Any], fused: bool = False) -> Any:
        """Store only the block's weights, so that a default size costs little."""
        model = self.configure(family, settings)
        prefix, block = experts_block(model)
        randomize(block.to_empty(device="cpu"), gain=8 if family == "gpt_oss" else 1)
        tensors = block.state_dict(prefix=f"{prefix}.")
        tensors = tensors if fused else revert_weight_conversion(model, tensors)
        save_file({name: it.contiguous().clone() for name, it in tensors.items()}, self.weights)
        return block

    def change(self, tensors: dict[str, torch.Tensor | None]) -> None:
        stored = load_file(self.weights) | tensors
        save_file({name: it.clone() for name, it in stored.items() if it is not None}, self.weights)

    def tool(self, command: str, *options: str | Path) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [TOOL, command, self.path, *options], capture_output=True, text=True, check=False
        )

    def check(self, block: Any, dtype: torch.dtype = torch.float32, target: str = "eigen") -> None:
        x = torch.randn(40, transformers.AutoConfig.from_pretrained(self.path).hidden_size)
        given, got = self.work / "x.safetensors", self.work / "y.safetensors"
        save_file({"x": x.to(dtype)}, given)
        files: list[str | Path] = ["--in", self.path, "--in", given, "--out", got]
        done = self.tool("run", *files, "--target", target, "--fallback", "never")
        assert done.returncode == 0, done.stderr
        y = load_file(got)["y"]
        tolerance = F32_TOLERANCE if dtype == torch.float32 else EXACT_TOLERANCE
        matches, worst = compare(y, f32_reference(block, x.to(dtype), tolerance))
        assert matches, worst
        assert y.dtype == dtype

    def refusal(self) -> str:
        done = self.tool("graph")
        assert done.returncode in (2, 3), done.stdout
        assert self.tool("run", "--in", self.path, "--random", "1").stderr == done.stderr
        return done.stderr


@pytest.fixture
def folder(tmp_path: Path) -> Folder:
    return Folder(tmp_path)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_keys_here_are_all_that_the_block_reads(
    family: str, folder: Folder, monkeypatch: pytest.MonkeyPatch
) -> None:
    model = folder.configure(family, KEYS[family])
    config, defaults = model.config, type(model.config)()
    assert all(getattr(defaults, key) != value for key, value in KEYS[family].items())
    read: set[str] = set()
    lookup: Any = type(config).__getattribute__

    def record(it: Any, key: str) -> Any:
        read.add(key)
        return lookup(it, key)

    with monkeypatch.context() as patch:
        patch.setattr(type(config), "__getattribute__", record)
        type(experts_block(model)[1])(config)

    def meanings(keys: Any) -> set[str]:
        return {config.attribute_map.get(key, key) for key in keys}

    # Jitter is for training alone.
    assert meanings(read) & set(vars(config)) <= meanings(KEYS[family]) | {"router_jitter_noise"}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_key_at_another_value(family: str, folder: Folder) -> None:
    folder.check(folder.save_block(family, KEYS[family]), target="cpu")


@pytest.mark.parametrize(("family", "key"), [(it, key) for it in KEYS for key in KEYS[it]])
def test_a_key_that_is_absent(family: str, key: str, folder: Folder) -> None:
    settings = {other: value for other, value in KEYS[family].items() if other != key}
    block = folder.save_block(family, settings)
    config = transformers.AutoConfig.from_pretrained(folder.path)
    if getattr(config, key) is None:  # transformers cannot run without it either.
        assert f"does not give '{key}'" in folder.refusal()
        return
    folder.check(block)
    past = str(config.num_hidden_layers)
    assert f"from 0 to {int(past) - 1}\n" in folder.tool("graph", "--layer", past).stderr


@pytest.mark.parametrize("family", FAMILIES)
def test_the_keys_of_other_families_change_nothing(family: str, folder: Folder) -> None:
    others = {key: value for keys in KEYS.values() for key, value in keys.items()}
    others |= {"moe_intermediate_size": 16, "intermediate_size": 24, "norm_topk_prob": True}
    others |= {"num_experts": 16, "num_local_experts": 24}  # Some families take either.
    folder.check(folder.save_block(family, others | KEYS[family]))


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
