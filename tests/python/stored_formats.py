"""Random matrices as each maker's checkpoints store them, with the values that they stand for.

These follow the formats' descriptions. makers_checkpoints.py has their own tools write them.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

Parts = dict[str, torch.Tensor]
Drawn = tuple[Parts, torch.Tensor]
FP4_VALUES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


@dataclass
class Format:
    draw: Callable[[int, int], Drawn]  # From N and K.
    config: dict[str, Any] = field(default_factory=dict)  # Its quantization_config.
    files: dict[str, Any] = field(default_factory=dict)  # What lies beside config.json.
    int8_activations: bool = False


def words(codes: torch.Tensor, bits: int, axis: int) -> torch.Tensor:
    """Unsigned codes along `axis` in 32-bit words, the first one lowest."""
    groups = codes.long().movedim(axis, -1).unflatten(-1, (-1, 32 // bits))
    return (groups << torch.arange(0, 32, bits)).sum(-1).movedim(-1, axis).int()


def scales_for(n: int, k: int, block: tuple[int, int], peak: float) -> tuple[torch.Tensor, ...]:
    """Scales that f16 holds exactly, and the one of each value. A block's side of 0 is all."""
    rows, values = block[0] or n, block[1] or k
    scales = ((torch.rand(-(-n // rows), -(-k // values)) + 0.5) * 2 / peak / k**0.5).half().float()
    return scales, scales.repeat_interleave(rows, 0).repeat_interleave(values, 1)[:n, :k]


def integers(n: int, k: int, bits: int, group: int, symmetric: bool) -> tuple[torch.Tensor, ...]:
    """Unsigned codes, zero points, scales and values."""
    codes = torch.randint(2**bits, (n, k))
    scales, spread = scales_for(n, k, (1, group), 2 ** (bits - 1))
    zeros = torch.full(scales.shape, 2 ** (bits - 1))
    zeros += 0 if symmetric else torch.randint(-4, 5, scales.shape)
    return codes, zeros, scales, (codes - zeros.repeat_interleave(group or k, 1)) * spread


def fp8(n: int, k: int, block: tuple[int, int], scale: str = "weight_scale") -> Drawn:
    codes = (torch.randn(n, k) * 60).to(torch.float8_e4m3fn)
    scales, spread = scales_for(n, k, block, 120)
    return {"weight": codes, scale: scales if any(block) else scales[0, 0]}, codes.float() * spread


def fp4(n: int, k: int) -> tuple[torch.Tensor, torch.Tensor]:
    codes = torch.randint(16, (n, k))
    return (codes[:, ::2] + 16 * codes[:, 1::2]).to(torch.uint8), FP4_VALUES[codes]


def nvfp4(n: int, k: int, compressed: bool = False) -> Drawn:
    codes, values = fp4(n, k)
    scales = (torch.rand(n, k // 16) * 300 + 100).to(torch.float8_e4m3fn)
    whole = (torch.rand(()) + 0.5) / 700 / k**0.5
    values = values * scales.float().repeat_interleave(16, 1) * whole
    if compressed:
        parts = {"weight_packed": codes, "weight_global_scale": 1 / whole[None]}
    else:
        parts = {"weight": codes, "weight_scale_2": whole, "input_scale": torch.ones(())}
    return parts | {"weight_scale": scales}, values


def microscaled(n: int, k: int, bits: int, names: tuple[str, str]) -> Drawn:
    codes, values = fp4(n, k) if bits == 4 else (torch.randn(n, k) * 3,) * 2
    if bits == 8:
        codes = codes.to(torch.float8_e4m3fn)
        values = codes.float()
    exponents = torch.randint(-6, -3, (n, k // 32))
    parts = dict(zip(names, [codes, (exponents + 127).to(torch.uint8)], strict=True))
    return parts, values * 2.0 ** exponents.repeat_interleave(32, 1)


def packed(n: int, k: int, bits: int, group: int, symmetric: bool) -> Drawn:
    codes, zeros, scales, values = integers(n, k, bits, group, symmetric)
    parts = {"weight_packed": words(codes, bits, 1), "weight_shape": torch.tensor([n, k])}
    parts |= {} if symmetric else {"weight_zero_point": words(zeros, bits, 0)}
    return parts | {"weight_scale": scales}, values


def int8(n: int, k: int) -> Drawn:
    codes, _, scales, values = integers(n, k, 8, 0, symmetric=True)
    return {"weight": (codes - 128).to(torch.int8), "weight_scale": scales}, values


def gptq(n: int, k: int, bits: int, group: int, sym: bool, desc_act: bool, less: int) -> Drawn:
    codes, zeros, scales, values = integers(n, k, bits, group, sym)
    columns = torch.randperm(k) if desc_act else torch.arange(k)
    return {
        "qweight": words(codes[:, columns].T, bits, 0),
        "qzeros": words(zeros.T - less, bits, 1),
        "scales": scales.T.half(),
        "g_idx": (columns // (group or k)).int(),
    }, values[:, columns]


def awq(n: int, k: int) -> Drawn:
    codes, zeros, scales, values = integers(n, k, 4, 32, symmetric=False)
    rows = torch.arange(n).view(-1, 8)[:, [0, 2, 4, 6, 1, 3, 5, 7]].flatten()
    parts = {"qweight": words(codes[rows].T, 4, 1), "qzeros": words(zeros[rows].T, 4, 1)}
    return parts | {"scales": scales.T.half()}, values


def modelslim(n: int, k: int, bits: int) -> Drawn:
    codes, _, scales, values = integers(n, k, bits, 0, symmetric=True)
    codes -= 2 ** (bits - 1)
    parts = {"weight_scale": scales, "weight_offset": torch.zeros(n, 1)}
    if bits == 4:
        codes = (codes[::2] & 15) + 16 * codes[1::2]
        parts["scale_bias"] = torch.ones(n, 1)
    return parts | {"weight": codes.to(torch.int8)}, values


def modelslim_static(n: int, k: int, as_bits: bool) -> Drawn:
    parts, values = int8(n, k)
    input_scale = torch.rand(1) + 0.5
    both = parts.pop("weight_scale")[:, 0] * input_scale
    parts["deq_scale"] = both.view(torch.int32).long() if as_bits else both
    others = {"input_offset": torch.ones(1), "quant_bias": torch.ones(n, dtype=torch.int32)}
    return parts | others | {"input_scale": input_scale}, values


def compressed(draw: Any, format: str, activations: bool = False, **weights: Any) -> Format:
    inputs = {"num_bits": 8, "type": "int", "dynamic": True} if activations else None
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    config = {"quant_method": "compressed-tensors", "format": format}
    config |= {"config_groups": {"group_0": group}, "ignore": ["lm_head", "re:.*gate$"]}  # type: ignore[dict-item]
    return Format(draw, config, int8_activations=activations)


def compressed_integers(bits: int, group: int, symmetric: bool, a8: bool = False) -> Format:
    draw = partial(packed, bits=bits, group=group, symmetric=symmetric)
    grouping = {"strategy": "group", "group_size": group} if group else {"strategy": "channel"}
    return compressed(draw, "pack-quantized", a8, num_bits=bits, symmetric=symmetric, **grouping)


def compressed_fp8(block: tuple[int, int], **weights: Any) -> Format:
    return compressed(partial(fp8, block=block), "float-quantized", type="float", **weights)


def compressed_floats(draw: Any, format: str, bits: int, group: int) -> Format:
    return compressed(draw, format, type="float", num_bits=bits, group_size=group)


def modelopt(draw: Any, algorithm: str) -> Format:
    return Format(draw, files={"hf_quant_config.json": {"quantization": {"quant_algo": algorithm}}})


def gptq_format(bits: int, group: int, sym: bool, desc_act: bool, format: str = "gptq") -> Format:
    settings: dict[str, Any] = {"bits": bits, "sym": sym, "desc_act": desc_act}
    config = {"quant_method": "gptq", "group_size": group or -1, "checkpoint_format": format}
    return Format(
        partial(gptq, group=group, less=int(format == "gptq"), **settings), config | settings
    )


def described(draw: Any, kind: str) -> Format:
    """Each tensor's name is added to the description as it is stored."""
    files = {"quant_model_description.json": {"model_quant_type": kind, "version": "1.0.0"}}
    return Format(draw, files=files, int8_activations=True)


MXFP8 = partial(microscaled, bits=8, names=("weight", "weight_scale"))
MXFP4 = partial(microscaled, bits=4, names=("weight_packed", "weight_scale"))
FORMATS = {
    "W4A16": compressed_integers(4, 32, symmetric=True),
    "W4A16 with zero points": compressed_integers(4, 32, symmetric=False),
    "W4A16 by channel": compressed_integers(4, 0, symmetric=True),
    "W4A16 by channel with zero points": compressed_integers(4, 0, symmetric=False),
    "W4A8": compressed_integers(4, 32, symmetric=True, a8=True),
    "W8A16": compressed_integers(8, 0, symmetric=True),
    "W8A16 with zero points": compressed_integers(8, 32, symmetric=False),
    "W8A8": compressed(int8, "int-quantized", activations=True, strategy="channel"),
    "FP8 by tensor": compressed_fp8((0, 0), strategy="tensor"),
    "FP8 by channel": compressed_fp8((1, 0), strategy="channel"),
    "FP8 by block": compressed_fp8((16, 32), strategy="block", block_structure=[16, 32]),
    "MXFP4": compressed_floats(MXFP4, "mxfp4-pack-quantized", 4, 32),
    "MXFP8": compressed_floats(MXFP8, "mxfp8-quantized", 8, 32),
    "NVFP4": compressed_floats(partial(nvfp4, compressed=True), "nvfp4-pack-quantized", 4, 16),
    "fp8 with no blocks": Format(partial(fp8, block=(0, 0)), {"quant_method": "fp8"}),
    "ModelOpt FP8": modelopt(partial(fp8, block=(0, 0)), "FP8"),
    "ModelOpt FP8 by channel": modelopt(partial(fp8, block=(1, 0)), "FP8_PER_CHANNEL_PER_TOKEN"),
    "ModelOpt NVFP4": modelopt(nvfp4, "NVFP4"),
    "ModelOpt MXFP8": modelopt(MXFP8, "MXFP8"),
    "AWQ": Format(awq, {"quant_method": "awq", "bits": 4, "group_size": 32, "version": "GEMM"}),
    "AWQ beside the config": Format(
        awq, files={"quant_config.json": {"w_bit": 4, "q_group_size": 32}}
    ),
    "GPTQ": gptq_format(4, 32, sym=True, desc_act=False),
    "GPTQ in activation order": gptq_format(4, 32, sym=False, desc_act=True),
    "GPTQ v2 by channel": gptq_format(4, 0, sym=False, desc_act=False, format="gptq_v2"),
    "GPTQ of 8 bits": gptq_format(8, 32, sym=False, desc_act=True),
    "GPTQ v2 of 8 bits": gptq_format(8, 32, sym=False, desc_act=False, format="gptq_v2"),
    "msmodelslim W8A8": described(partial(modelslim, bits=8), "W8A8_DYNAMIC"),
    "msmodelslim W4A8": described(partial(modelslim, bits=4), "W4A8_DYNAMIC"),
    "msmodelslim static W8A8": described(partial(modelslim_static, as_bits=False), "W8A8"),
    "msmodelslim static W8A8 for f16": described(partial(modelslim_static, as_bits=True), "W8A8"),
}
