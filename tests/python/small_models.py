"""Small transformers models, with random weights."""

import math
from typing import Any

import torch
import transformers

HIDDEN, INNER = 96, 64
COMMON = {
    "hidden_size": HIDDEN,
    "intermediate_size": INNER,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "vocab_size": 50,
    "num_experts_per_tok": 3,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
QWEN = {"moe_intermediate_size": INNER // 2, "num_experts": 6}
DEEPSEEK = {
    "moe_intermediate_size": INNER // 2,
    "n_routed_experts": 12,
    "n_group": 3,
    "topk_group": 2,
    "first_k_dense_replace": 1,
    "kv_lora_rank": 32,
    "q_lora_rank": 32,
}
# How each type's configuration differs from the defaults. The last layer has experts.
FAMILIES: dict[str, dict[str, Any]] = {
    "qwen3_moe": QWEN | {"norm_topk_prob": True},
    "qwen2_moe": QWEN | {"shared_expert_intermediate_size": INNER, "decoder_sparse_step": 2},
    "mixtral": {},
    "deepseek_v2": DEEPSEEK | {"topk_method": "group_limited_greedy", "routed_scaling_factor": 2.0},
    "deepseek_v3": DEEPSEEK,
    "olmoe": {"num_experts": 6},
    "granitemoe": {"attention_multiplier": 0.125},
    "gpt_oss": {"num_local_experts": 6},
}
# Other types that tests make.
OTHERS: dict[str, dict[str, Any]] = {
    "llama4_text": {
        "num_local_experts": 6,
        "head_dim": 16,
        "use_qk_norm": False,
        "intermediate_size_mlp": INNER,
    },
}


def randomize(module: torch.nn.Module, gain: float = 1) -> None:
    """Make every part of a model matter: biases steer the routing, and no norm's weight is 1."""
    torch.manual_seed(0)
    for name, tensor in module.state_dict().items():
        if "bias" in name:
            tensor.normal_(std=0.1)
        elif "norm" in name or tensor.dim() < 2:
            tensor.uniform_(0.5, 1.5)
        else:
            tensor.normal_(std=(gain if "gate_up" in name else 1) / math.sqrt(HIDDEN))


def small_model(model_type: str, dtype: torch.dtype, **settings: Any) -> Any:
    settings = COMMON | (FAMILIES | OTHERS).get(model_type, {}) | settings
    config = transformers.AutoConfig.for_model(model_type, **settings)
    model = transformers.AutoModelForCausalLM.from_config(
        config, dtype=dtype, experts_implementation="eager"
    )
    for parameter in model.parameters():  # DeepSeek's router is made in f32, but published in bf16.
        parameter.data = parameter.data.to(dtype)
    randomize(model, gain=3 if model_type == "gpt_oss" else 1)  # So that it reaches its clamps.
    return model.eval()
