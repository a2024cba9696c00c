"""Quantizes a matrix as each kind of checkpoint stores it, by rounding to nearest.

None of this is tilejit's code: compressed-tensors writes and decodes its own formats, and AWQ and
GPTQ come from vLLM's reference quantizer and packers.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from compressed_tensors.compressors import BaseCompressor
from compressed_tensors.quantization import QuantizationArgs, dequantize, preset_name_to_scheme
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from vllm.model_executor.layers.quantization.utils import quant_utils
from vllm.scalar_type import scalar_types

Tensors = dict[str, torch.Tensor]
NOT_QUANTIZED = ["lm_head", "re:.*[._]gate$", "re:.*\\.router$"]


class Format(NamedTuple):
    config: dict[str, Any]  # The quantization_config of config.json.
    quantize: Callable[[torch.Tensor], tuple[Tensors, torch.Tensor]]  # Also gives what they mean.


def _extremes(weight: torch.Tensor, args: Any) -> tuple[torch.Tensor, torch.Tensor]:
    if args.strategy == "tensor":
        return weight.min().reshape(1), weight.max().reshape(1)
    rows, columns = args.block_structure or (1, args.group_size or weight.shape[1])
    weight = torch.nn.functional.pad(weight, (0, 0, 0, -len(weight) % rows))
    blocks = weight.unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    return blocks.amin((1, 3)), blocks.amax((1, 3))


def _compress(scheme: Any, weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    state, args = {"weight": weight}, scheme.weights
    if args.strategy == "tensor_group":
        state["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    scale, zero = calculate_qparams(
        *_extremes(weight, args), args, state.get("weight_global_scale")
    )
    state |= {"weight_scale": scale, "weight_zero_point": zero}
    compressor = BaseCompressor.get_value_from_registry(scheme.format)
    stored = compressor.compress(state, scheme)
    if args.block_structure:  # The compressor would guess the blocks' size from their number.
        meant = dequantize(stored["weight"], scale, args=args)
    else:
        meant = compressor.decompress(stored, scheme)["weight"]
    if scheme.input_activations and scheme.input_activations.dynamic is not True:
        name = "input_global_scale" if args.strategy == "tensor_group" else "input_scale"
        stored[name] = torch.ones(1)
    return stored, meant


def _compressed_tensors(preset: str, format: str, **changes: object) -> Format:
    scheme = preset_name_to_scheme(preset, ["Linear"])
    scheme.weights = QuantizationArgs(**scheme.weights.model_dump() | changes)
    scheme.format = format
    config = {
        "quant_method": "compressed-tensors",
        "quantization_status": "compressed",
        "format": format,
        "config_groups": {"group_0": scheme.model_dump(mode="json")},
        "ignore": NOT_QUANTIZED,
    }
    return Format(config, partial(_compress, scheme))


def _renamed(base: Format, config: dict[str, Any], rename: Callable[[Tensors], Tensors]) -> Format:
    def quantize(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        stored, meant = base.quantize(weight)
        return rename(stored), meant

    return Format(config, quantize)


def _fp8(activations: str) -> dict[str, Any]:
    routers = [f"model.layers.{layer}.mlp.gate" for layer in range(2)]  # Of the small models.
    return {"quant_method": "fp8", "activation_scheme": activations, "ignored_layers": routers}


def _modelopt(algorithm: str) -> dict[str, Any]:
    ignored = ["lm_head", "*.gate"]
    return {"quant_method": "modelopt", "quant_algo": algorithm, "ignore": ignored}


def _modelopt_nvfp4(stored: Tensors) -> Tensors:
    return {
        "weight": stored["weight_packed"],
        "weight_scale": stored["weight_scale"],
        "weight_scale_2": 1 / stored["weight_global_scale"].reshape(()),
        "input_scale": torch.tensor(1.0),
    }


def _scalars(stored: Tensors) -> Tensors:
    return {name: it.float().reshape(()) if it.numel() == 1 else it for name, it in stored.items()}


def _awq(group: int) -> Format:
    def quantize(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        meant, codes, scales, zeros = quant_utils.quantize_weights(
            weight.T, scalar_types.uint4, group, zero_points=True
        )
        qweight, qzeros = (quant_utils.awq_pack(it, 4, *it.shape) for it in (codes, zeros))
        return {"qweight": qweight, "scales": scales, "qzeros": qzeros}, meant.T

    config = {"quant_method": "awq", "bits": 4, "group_size": group, "zero_point": True}
    return Format(config | {"version": "gemm", "modules_to_not_convert": ["mlp.gate"]}, quantize)


def _gptq(
    bits: int, group: int, sym: bool = True, desc_act: bool = False, v2: bool = False
) -> Format:
    kind = getattr(scalar_types, f"uint{bits}b{1 << bits - 1}" if sym else f"uint{bits}")

    def quantize(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
        columns = weight.shape[1]
        order = torch.randperm(columns) if desc_act else torch.arange(columns)
        meant, codes, scales, zeros = quant_utils.quantize_weights(
            weight.T[order], kind, group, zero_points=not sym
        )
        zeros = torch.full(scales.shape, kind.bias) if sym else zeros
        places = order.argsort()
        stored = {
            "qweight": quant_utils.gptq_pack(codes[places], bits, *codes.shape),
            "qzeros": quant_utils.pack_cols(zeros - int(not v2), bits, *zeros.shape),
            "scales": scales,
            "g_idx": (places // (group if group > 0 else columns)).int(),
        }
        return stored, meant[places].T

    config = {"quant_method": "gptq", "bits": bits, "group_size": group, "sym": sym}
    config |= {"desc_act": desc_act, "checkpoint_format": "gptq_v2" if v2 else "gptq"}
    return Format(config, quantize)


_PACKED, _BY_CHANNEL = "pack-quantized", {"strategy": "channel", "group_size": None}
FORMATS = {
    "W4A16": _compressed_tensors("W4A16", _PACKED),
    "W4A16-zeros": _compressed_tensors("W4A16_ASYM", _PACKED, group_size=32),
    "W4A16-channel-zeros": _compressed_tensors("W4A16_ASYM", _PACKED, **_BY_CHANNEL),
    "W8A16": _compressed_tensors("W8A16", _PACKED, **_BY_CHANNEL),
    "W8A16-zeros": _compressed_tensors("W4A16_ASYM", _PACKED, num_bits=8),
    "W8A8": _compressed_tensors("W8A8", "int-quantized"),
    "FP8": _compressed_tensors("FP8_DYNAMIC", "float-quantized"),
    "FP8-tensor": _compressed_tensors("FP8", "float-quantized"),
    "FP8-block": _compressed_tensors("FP8_BLOCK", "float-quantized"),
    "MXFP4": _compressed_tensors("MXFP4A16", "mxfp4-pack-quantized"),
    "NVFP4": _compressed_tensors("NVFP4", "nvfp4-pack-quantized"),
    "AWQ": _awq(128),
    "GPTQ": _gptq(4, 128),
    "GPTQ-channel": _gptq(4, -1),
    "GPTQ-ordered-zeros": _gptq(4, 32, sym=False, desc_act=True),
    "GPTQ-v2": _gptq(4, 64, sym=False, v2=True),
    "GPTQ-8-ordered-zeros": _gptq(8, 64, sym=False, desc_act=True),
}
FORMATS |= {
    "DeepSeek-FP8": _renamed(
        FORMATS["FP8-block"],
        _fp8("dynamic") | {"weight_block_size": [128, 128]},
        lambda it: {"weight": it["weight"], "weight_scale_inv": it["weight_scale"].float()},
    ),
    "AutoFP8": _renamed(FORMATS["FP8-tensor"], _fp8("static"), _scalars),
    "ModelOpt-FP8": _renamed(FORMATS["FP8-tensor"], _modelopt("FP8"), _scalars),
    "ModelOpt-NVFP4": _renamed(FORMATS["NVFP4"], _modelopt("NVFP4"), _modelopt_nvfp4),
}
