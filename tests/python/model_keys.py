"""For each family, every key that its block reads, at a value that is not the default."""

from typing import Any

SIZES = {"num_hidden_layers": 5, "hidden_size": 32, "num_experts_per_tok": 3}
GATED = SIZES | {"hidden_act": "gelu"}
GROUPED = {
    "moe_intermediate_size": 8,
    "n_routed_experts": 48,
    "n_group": 4,
    "topk_group": 2,
    "routed_scaling_factor": 1.25,
}
DEEPSEEK = GATED | GROUPED | {"first_k_dense_replace": 2, "n_shared_experts": 3}
DEEPSEEK_V3 = DEEPSEEK | {"norm_topk_prob": False}
BY_LAYER = {"mlp_layer_types": ["dense", "dense", "dense", "dense", "sparse"]}
SHARED = {"shared_expert_intermediate_size": 24}
EXPERTS = {"moe_intermediate_size": 8, "num_experts": 10}
QWEN = GATED | EXPERTS | {"decoder_sparse_step": 2, "mlp_only_layers": [1]}
MIXTRAL = {"intermediate_size": 8, "num_local_experts": 6}
GPT_OSS = SIZES | MIXTRAL | {"swiglu_alpha": 0.75, "swiglu_limit": 0.5}


def without(settings: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if key not in keys}


KEYS: dict[str, dict[str, Any]] = {
    "deepseek_v2": DEEPSEEK | {"topk_method": "group_limited_greedy", "mlp_bias": True},
    "deepseek_v3": DEEPSEEK_V3,
    "deepseek_v32": DEEPSEEK_V3 | BY_LAYER,
    "deepseek_v4": GATED
    | without(GROUPED, "n_group", "topk_group")
    | {"mlp_bias": True, "scoring_func": "sigmoid", "swiglu_limit": 0.5, "vocab_size": 70}
    | {"num_hash_layers": 1, "mlp_layer_types": ["moe", "hash_moe", "moe", "moe", "moe"]},
    "gemma4": without(SIZES, "num_experts_per_tok")
    | EXPERTS
    | {"enable_moe_block": True, "top_k_experts": 3, "hidden_activation": "silu"}
    | {"intermediate_size": 24, "rms_norm_eps": 0.1},
    "glm4_moe": DEEPSEEK_V3,
    "glm4_moe_lite": without(DEEPSEEK_V3, "first_k_dense_replace") | BY_LAYER,
    "glm4v_moe": DEEPSEEK_V3,
    "glm_moe_dsa": DEEPSEEK_V3 | BY_LAYER,
    "gpt_oss": GPT_OSS,
    "granitemoe": GATED | MIXTRAL,
    "granitemoehybrid": GATED | MIXTRAL | {"shared_intermediate_size": 24},
    "granitemoeshared": GATED | MIXTRAL | {"shared_intermediate_size": 24},
    "kimi_k25": DEEPSEEK_V3,
    "lfm2_moe": SIZES
    | EXPERTS
    | {"num_dense_layers": 3, "use_expert_bias": False, "norm_topk_prob": False}
    | {"routed_scaling_factor": 1.25},
    "llama4": GATED | MIXTRAL | {"interleave_moe_layer_step": 2, "moe_layers": [2]},
    "mimo_v2_flash": GATED | GROUPED | BY_LAYER | {"norm_topk_prob": False},
    "minimax_m2": GATED | MIXTRAL,
    "minimax_m3_vl": GPT_OSS
    | BY_LAYER
    | {"shared_intermediate_size": 24, "routed_scaling_factor": 1.25}
    | {"moe_layer_freq": [0, 0, 1, 1, 1]},
    "mixtral": GATED | MIXTRAL,
    "nemotron_h": without(SIZES, "num_hidden_layers")
    | GROUPED
    | {"mlp_hidden_act": "gelu", "norm_topk_prob": False, "mlp_bias": True}
    | {"moe_latent_size": 16, "moe_shared_expert_intermediate_size": 24}
    | {"layers_block_type": ["mamba", "mlp", "moe"], "hybrid_override_pattern": "M*-E"},
    "olmoe": GATED | {"intermediate_size": 8, "num_experts": 10, "norm_topk_prob": True},
    "qwen2_moe": QWEN | SHARED | {"norm_topk_prob": True},
    "qwen3_5_moe": GATED | EXPERTS | SHARED,
    "qwen3_moe": QWEN | {"norm_topk_prob": True},
    "qwen3_next": QWEN | SHARED | {"norm_topk_prob": False},
    "qwen3_vl_moe": QWEN,
}
# Their keys are in text_config.
MULTIMODAL = {
    "gemma4",
    "glm4v_moe",
    "kimi_k25",
    "llama4",
    "minimax_m3_vl",
    "qwen3_5_moe",
    "qwen3_vl_moe",
}
