"""Tells which format a checkpoint's matrix has, from its tensors and its `quantization_config`.

Tensors decide wherever they can, since the layers of one checkpoint may differ.
"""

from collections.abc import Mapping
from typing import Any, TypeAlias

import torch

from .. import _quantized
from .._quantized import Weight
from ..errors import RefusedError

Settings: TypeAlias = Mapping[str, Any]

METHODS = ("awq", "compressed-tensors", "fp8", "gptq", "modelopt", "mxfp4", "mxfp8")
# The names of a matrix's tensors. Those of activations are not read: activations stay floats, or
# are quantized as they come.
SCALES = ("weight_scale_inv", "weight_scale", "scale_inv", "scale", "scales")
UNUSED = (
    "activation_scale",
    "input_global_scale",
    "input_scale",
    "input_zero_point",
    "weight_shape",
)
OTHERS = ("blocks", "g_idx", "qweight", "qzeros", "weight", "weight_g_idx", "weight_global_scale")
OTHERS += ("weight_packed", "weight_scale_2", "weight_zero_point")  # type: ignore[assignment]

_MODELOPT = ("FP8", "FP8_PER_CHANNEL_PER_TOKEN", "MXFP8", "NVFP4", "W4A16_NVFP4", "MIXED_PRECISION")
_COMPRESSED = ("float-quantized", "int-quantized", "naive-quantized", "pack-quantized")
_COMPRESSED_FLOATS = ("mxfp4-pack-quantized", "mxfp8-quantized", "nvfp4-pack-quantized")


def check(settings: Settings) -> None:
    """Refuse a variant whose tensors might pass for those of one that we read."""
    method = settings["quant_method"]
    if method == "awq":
        _require("AWQ's version", str(settings.get("version", "gemm")).lower(), ("gemm",))
    elif method == "gptq":
        _require("GPTQ's format", _gptq_format(settings), ("gptq", "gptq_v2"))
        _require("GPTQ's pack_dtype", settings.get("pack_dtype") or "int32", ("int32",))
    elif method == "compressed-tensors":
        known = (*_COMPRESSED, *_COMPRESSED_FLOATS, "mixed-precision")
        for it in settings, *_groups(settings):
            if it.get("format"):
                _require("compressed-tensors' format", it["format"], known)
        sparsity = (settings.get("sparsity_config") or {}).get("format", "dense")
        _require("compressed-tensors' sparsity", sparsity, ("dense",))
        if settings.get("transform_config"):
            raise RefusedError("compressed-tensors' transform_config is not read")
    elif method not in METHODS:
        raise RefusedError(f"the quant_method {method!r} is not read")
    if "quant_algo" in settings:
        for it in settings, *(settings.get("quantized_layers") or {}).values():
            _require("ModelOpt's quant_algo", it["quant_algo"], _MODELOPT)


def read(settings: Settings, tensors: Mapping[str, torch.Tensor], columns: int) -> Weight:
    """One matrix with so many columns, or a stack of them."""
    scale = next((tensors[name] for name in SCALES if name in tensors), None)
    if scale is None:
        raise RefusedError("it has no scales")
    if scale.dtype is torch.uint8:
        scale = scale.view(torch.float8_e8m0fnu)
    if "blocks" in tensors:
        return _quantized.from_mxfp4(tensors["blocks"], scale)
    if "qweight" in tensors:
        return _read_words(settings, tensors, scale, columns)
    codes = tensors.get("weight_packed", tensors.get("weight"))
    if codes is None:
        raise RefusedError("it has scales, but no codes")
    zeros, g_idx = tensors.get("weight_zero_point"), tensors.get("weight_g_idx")
    if codes.dtype is torch.int32:
        bits, group = 32 * codes.shape[-1] // columns, _group(columns, scale, -1)
        return _quantized.from_pack_quantized(codes, scale, zeros, g_idx, bits=bits, group=group)
    if g_idx is not None:
        raise RefusedError(f"weight_g_idx is not read with codes of {codes.dtype}")
    if codes.dtype is torch.int8 and codes.shape[-1] == columns:
        group = _group(columns, scale, -1)
        return _quantized.from_int8(codes, scale, zeros, group, _has_int8_activations(settings))
    if zeros is not None and zeros.float().any():
        raise RefusedError(f"zero points are not read with codes of {codes.dtype}")
    if codes.is_floating_point():
        return _quantized.from_fp8(codes, scale, _block(settings, codes, scale))
    if "weight_scale_2" in tensors:
        return _quantized.from_nvfp4(codes, scale, tensors["weight_scale_2"])
    if "weight_global_scale" in tensors:
        return _quantized.from_nvfp4(codes, scale, tensors["weight_global_scale"], divides=True)
    if scale.dtype is torch.float8_e8m0fnu:
        return _quantized.from_mxfp4(codes, scale)
    raise RefusedError(f"codes of {codes.dtype} with scales of {scale.dtype} are not read")


def _read_words(
    settings: Settings, tensors: Mapping[str, torch.Tensor], scale: torch.Tensor, columns: int
) -> Weight:
    words, zeros, group = tensors["qweight"], tensors.get("qzeros"), _group(columns, scale, -2)
    if settings["quant_method"] == "awq":
        bits = 32 * words.shape[-1] // scale.shape[-1]
        return _quantized.from_awq(words, scale, zeros, bits=bits, group=group)
    bits, is_v2 = 32 * words.shape[-2] // columns, _gptq_format(settings) == "gptq_v2"
    stored, sym = (words, scale, zeros, tensors.get("g_idx")), settings.get("sym", True)
    return _quantized.from_gptq(*stored, bits=bits, group=group, v2=is_v2, sym=sym)


def _group(columns: int, scale: torch.Tensor, axis: int) -> int | None:
    groups: int = scale.shape[axis] if scale.dim() > 1 else 1
    if columns % groups or (groups > 1 and columns // groups % 16):
        raise RefusedError(f"{groups} groups of {columns} columns are not each a multiple of 16")
    return None if groups == 1 else columns // groups


def _block(settings: Settings, codes: torch.Tensor, scale: torch.Tensor) -> list[int] | None:
    *_, rows, columns = codes.shape
    named = [it["weights"].get("block_structure") for it in _groups(settings)]
    for block in filter(None, [settings.get("weight_block_size"), *named]):
        if scale.shape[-2:] == (-(-rows // block[0]), -(-columns // block[1])):
            return list(block)
    if scale.numel() * rows // codes.shape[:-1].numel() in (1, rows):
        return None
    if scale.shape[:-1] == codes.shape[:-1]:
        return [1, _group(columns, scale, -1) or columns]
    raise RefusedError(f"its scales {list(scale.shape)} fit no block that the configuration names")


def _groups(settings: Settings) -> list[Settings]:
    groups = (settings.get("config_groups") or {}).values()
    return [it for it in groups if isinstance(it, dict) and it.get("weights")]


def _has_int8_activations(settings: Settings) -> bool:
    def is_int8(scheme: Settings | None) -> bool:
        defaults = {"type": "int", "num_bits": 8}
        return bool(scheme) and defaults.items() <= {**defaults, **(scheme or {})}.items()

    groups = [it for it in _groups(settings) if is_int8(it["weights"])]
    return bool(groups) and all(is_int8(it.get("input_activations")) for it in groups)


def _gptq_format(settings: Settings) -> str:
    if settings.get("is_marlin_format"):
        return "marlin"
    return str(settings.get("checkpoint_format") or settings.get("format") or "gptq").lower()


def _require(what: str, given: object, known: tuple[str, ...]) -> None:
    if given not in known:
        raise RefusedError(f"{what} {given!r} is not read")
