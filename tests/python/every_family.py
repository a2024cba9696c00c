"""A small random model of each of transformers' families that have experts, after `swap`.

It takes some minutes, so it runs only when it is named. With -s, it says how each family ran.
"""

import copy
import logging
import re
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from transformers.models.auto.configuration_auto import model_type_to_module_name
from transformers.models.auto.modeling_auto import (
    MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    MODEL_MAPPING_NAMES,
)

import tilejit as tj
from comparisons import TOKENS, errors
from small_models import COMMON, HIDDEN, randomize
from tilejit.transformers import swap

pytestmark = pytest.mark.usefixtures("no_gradients")

LAYERS = 4
# Each is given to the families that have such a key.
SMALL: dict[str, Any] = COMMON | {
    "num_hidden_layers": LAYERS,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "num_experts_per_tok": 2,
    "first_k_dense_replace": 1,
    "n_group": 2,
    "topk_group": 1,
    "sliding_window": 8,
    "qk_rope_head_dim": 16,
    "qk_nope_head_dim": 16,
}
SMALL |= dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts"], 8)
SMALL |= dict.fromkeys(["head_dim", "v_head_dim", "kv_lora_rank", "q_lora_rank"], 32)
SIZES = re.compile(r"(intermediate|ffn_hidden|mlp)_size|intermediate_size_mlp|mlp_dim")
HYBRID = {"layer_types": ["linear_attention", "full_attention"] * 2}
INDEXER = {"index_n_heads": 2, "index_head_dim": 32}
DELTA = {"linear_head_dim": 16, "linear_num_heads": 4}
SETTINGS: dict[str, dict[str, Any]] = {
    "bailing_hybrid": DELTA | {"layer_group_size": 2, "num_expert_group": 2},
    "dbrx": {
        "d_model": HIDDEN,
        "attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8},
        "ffn_config": {"ffn_hidden_size": 64, "hidden_size": HIDDEN, "moe_top_k": 2},
    },
    "dots1": {"n_shared_experts": 1},
    "dots3_note_text": INDEXER | {"per_layer_config": {}, "head_dim": 32},
    "gemma4_text": {
        "vocab_size_per_layer_input": 50,
        "hidden_size_per_layer_input": 16,
        "enable_moe_block": True,
        "top_k_experts": 2,
        "moe_intermediate_size": 32,
    },
    "glm4v_moe_text": {"rope_parameters": {"rope_theta": 1e4, "mrope_section": [2, 2, 2]}},
    "glm5_next_text": DELTA | INDEXER | {"qk_rope_head_dim": 0},
    "granitemoehybrid": HYBRID | {"mamba_n_heads": 3, "mamba_d_state": 8, "mamba_chunk_size": 8},
    "hy_v4_vl_text": INDEXER | {"qk_rope_head_dim": 64, "index_head_dim": 64},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1, "mamba_dt_rank": 8},
    "kimi_linear": DELTA | HYBRID,
    "kolibri1_1": {"index_num_heads": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"] * 2},
    "longcat_flash": {"num_layers": 2, "head_dim": 16, "moe_topk": 2, "zero_expert_num": 2},
    "mimo_v2_flash": {"num_key_value_heads": 2},
    "qwen4_exp_text": {
        "indexer_n_heads": 2,
        "indexer_kv_heads": 1,
        "indexer_head_dim": 32,
        "indexer_budget": 8,
        "indexer_compress_ratio": 2,
    },
    "zaya": {"num_experts_per_tok": 1},
}


def families() -> list[str]:
    """The text models whose source has a class of experts."""
    sources = Path(transformers.__file__).parent.glob("models/*/modeling_*.py")
    experts = re.compile(r"^class \w*(Experts|MoE|Moe\w*Block)\(", re.MULTILINE)
    folders = {it.parent.name for it in sources if experts.search(it.read_text())}
    texts = [name for name in MODEL_MAPPING_NAMES if name.endswith("_text")]
    names = {*MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, *texts}
    names = {name for name in names if f"{name}_text" not in names}
    return sorted(name for name in names if model_type_to_module_name(name) in folders)


def small(family: str) -> Any:
    kind = transformers.CONFIG_MAPPING[family]
    keys = kind().to_dict()
    settings = {key: 64 for key, value in keys.items() if SIZES.search(key) and value}
    settings |= {key: it for key, it in SMALL.items() if key in keys or key in kind.attribute_map}
    if "qk_rope_head_dim" in keys:
        settings.pop("head_dim", None)
    config = kind(**settings | SETTINGS.get(family, {}))
    is_causal = family in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    auto = transformers.AutoModelForCausalLM if is_causal else transformers.AutoModel
    with torch.device("meta"):
        size = auto.from_config(config).num_parameters()
    assert size < 3e7, f"{size} parameters: give it SETTINGS"
    model = auto.from_config(config, dtype=torch.float32, experts_implementation="eager").eval()
    floats = torch.nn.Module()
    floats.state_dict = lambda: {
        name: it for name, it in model.state_dict().items() if it.is_floating_point() and it.dim()
    }
    randomize(floats)
    return model


def outputs(model: Any) -> torch.Tensor:
    """Of a prompt and three steps."""
    results, cache = [], None
    for tokens in TOKENS.split([18, 1, 1, 1], dim=1):
        output = model(tokens, cache=cache, use_cache=True)
        results.append(output[0])
        cache = output.cache
    return torch.cat(results, dim=1)


# These random models magnify rounding, so we may be 4 times as far from f64 as stock itself is.
SENSITIVE = {"dbrx", "muse_spark_text"}


@pytest.mark.parametrize("family", families())
def test_gives_the_stock_models_outputs(family: str, caplog: Any) -> None:
    model = small(family)
    expected, allowed = outputs(model).double(), 1e-4
    if family in SENSITIVE:
        stock, expected = expected, outputs(copy.deepcopy(model).double()).double()
        allowed = 4 * errors(stock, expected).max()
        print(f"\nstock is {allowed / 4:.1e} from f64")
    before = tj.stats()["calls"]
    result = swap(model)
    with caplog.at_level(logging.INFO, "tilejit"):
        actual = outputs(model)
    causes = sorted({it for it in caplog.messages if "runs its own code" in it})
    print(f"\n{family}: {(tj.stats()['calls'] - before) / 4} calls a pass", *causes, sep="\n  ")
    print("  refused:", {*result.refused.values()})
    assert tj.stats()["calls"] > before
    assert errors(actual.double(), expected).max() < allowed
