"""Random models of two layers, and their logits by transformers."""

from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.vllm import models
from benchmarks.vllm.formats import FORMATS, Tensors

VOCABULARY = 128
PROMPT: list[int] = torch.randint(
    VOCABULARY, (60,), generator=torch.Generator().manual_seed(0)
).tolist()

_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 384,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 64,
    "num_experts_per_tok": 2,
    "max_position_embeddings": 1024,
    "tie_word_embeddings": False,
    "pad_token_id": None,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
FAMILIES: dict[str, dict[str, Any]] = {
    "qwen3_moe": {"num_experts": 8, "moe_intermediate_size": 256, "norm_topk_prob": True},
    # Weights that are not renormalized, a gated shared expert, and biases in attention.
    "qwen2_moe": {
        "num_experts": 8,
        "moe_intermediate_size": 256,
        "shared_expert_intermediate_size": 128,
        "head_dim": 96,
    },
    # DeepSeek-V3's router: a sigmoid, a bias, groups and a scale.
    "glm4_moe": {
        "n_routed_experts": 16,
        "moe_intermediate_size": 256,
        "first_k_dense_replace": 0,
        "n_group": 4,
        "topk_group": 2,
        "routed_scaling_factor": 2.5,
    },
    "deepseek_v3": {
        "n_routed_experts": 8,
        "moe_intermediate_size": 256,
        "first_k_dense_replace": 0,
        "n_group": 1,
        "topk_group": 1,
        "q_lora_rank": 256,
        "topk_method": "noaux_tc",
        "scoring_func": "sigmoid",
    },
    # Biases, and a clamped gate whose rows are interleaved.
    "gpt_oss": {"num_local_experts": 8, "max_position_embeddings": 131072},
    # A router that is a function in Python, and whose weight multiplies the expert's input.
    "llama4_text": {"num_local_experts": 4, "num_experts_per_tok": 1},
}


def make(folder: Path, family: str, format: str = "bf16") -> tuple[Path, Path]:
    """The checkpoint, and one in floats with the weights that it means."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **_COMMON | FAMILIES[family])
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, tensor in model.state_dict().items():
        if "norm" not in name:
            # Attention adds little, so that a token's error comes from its own experts.
            scale = 1.0 if "embed" in name else 0.02 if "o_proj" in name else 0.07
            tensor.normal_(0, scale)
    plain = folder / "plain"
    model.save_pretrained(plain)
    if format == "bf16":
        return plain, plain
    meant: Tensors = {}
    if family == "gpt_oss":
        stored = _quantize_gpt_oss(models.read(plain), meant)
        quantization = {"quant_method": "mxfp4"}
    else:
        stored = models.quantize(models.read(plain), format, meant)
        quantization = FORMATS[format].config
    return (
        models.write(folder / "stored", plain, stored, quantization_config=quantization),
        models.write(folder / "meant", plain, meant),
    )


def _quantize_gpt_oss(tensors: Tensors, meant: Tensors) -> Tensors:
    stored = {}
    for name, tensor in tensors.items():
        if name.endswith("_proj"):
            rows = tensor.mT
            parts, values = FORMATS["MXFP4"].quantize(rows.flatten(0, 1))
            stored[f"{name}_blocks"] = parts["weight_packed"].view(*rows.shape[:2], -1, 16)
            stored[f"{name}_scales"] = parts["weight_scale"].view(*rows.shape[:2], -1)
            meant[name] = values.view(rows.shape).mT
        else:
            stored[name] = meant[name] = tensor
    return stored


def logits(reference: Path, tokens: list[int]) -> torch.Tensor:
    """After each of the tokens but the last."""
    model = transformers.AutoModelForCausalLM.from_pretrained(reference, dtype=torch.float32)
    with torch.no_grad():
        return model(torch.tensor([tokens[:-1]])).logits[0]


def assert_close(logprobs: torch.Tensor, expected: torch.Tensor, bound: float) -> None:
    """Each row may be shifted, as logits are from log-probabilities.

    In bf16, rounding changes the experts of a few tokens, so a sixth may be further off. A fault in
    one expert of eight would reach over a third.
    """
    expected, actual = (it - it.mean(-1, keepdim=True) for it in (expected, logprobs))
    errors = (actual - expected).norm(dim=-1) / expected.norm(dim=-1)
    print(
        f"errors of logits: median {errors.median():.4f}, 5 in 6 under {errors.quantile(5 / 6):.4f}"
    )
    assert errors.isfinite().all()
    assert errors.quantile(5 / 6) < bound


def bound_for(format: str) -> float:
    """About 30 roundings to bf16 add up to 0.01. W8A8 also rounds each matmul's input to 8 bits."""
    return 0.04 if format == "W8A8" else 0.02
