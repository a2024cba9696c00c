"""What the methods for experts and for linear layers both need of vLLM."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch
from vllm import envs
from vllm.config import get_current_vllm_config
from vllm.logger import init_logger

from .. import __version__
from .._quantized import Weight
from ..dtypes import DType
from ..errors import RefusedError
from . import logger as _plain_logger

logger = init_logger(_plain_logger.name)


def claim() -> Any:
    """Returns vLLM's configuration, now marked as running tilejit, or refuses it."""
    config = get_current_vllm_config()
    if config.lora_config is not None:
        raise RefusedError("LoRA is on")
    if not isinstance(config.additional_config, dict):
        raise RefusedError("additional_config is not a dict")
    # It is in the key of vLLM's compiled models, which must not be those of a run without tilejit.
    config.additional_config["tilejit"] = __version__
    return config


def log_refusal(name: str, error: RefusedError) -> None:
    logger.warning_once("tilejit leaves %s to vLLM: %s", name, str(error))


def with_chosen_activations(weights: Iterable[Weight]) -> list[Weight]:
    """vLLM has a setting for whether 4-bit integers meet int8 activations, and it is on."""
    quantize_x = envs.VLLM_CPU_INT4_W4A8
    return [replace(it, quantize_x=quantize_x) if it.dtype is DType.i4 else it for it in weights]


def add_parameter(
    layer: torch.nn.Module, name: str, data: torch.Tensor, loader: Callable[..., Any], **more: Any
) -> None:
    parameter = torch.nn.Parameter(data, requires_grad=False)
    vars(parameter).update(more, weight_loader=loader)
    layer.register_parameter(name, parameter)


def add_unused(layer: torch.nn.Module, names: Iterable[str]) -> None:
    """vLLM stops at a tensor of the checkpoint that has no parameter."""
    for name in names:
        add_parameter(layer, name, torch.empty(0), _discard)


def _discard(*args: Any, **kwargs: Any) -> bool:
    return True


vars(_discard)["supports_moe_loading"] = True


def take(layer: torch.nn.Module, name: str) -> torch.Tensor:
    """Returns a parameter's data and leaves it empty, so that no second copy stays in memory."""
    parameter = getattr(layer, name)
    # Latent attention casts its input to the type of `weight`, and reads FP8 directly.
    data, parameter.data = parameter.data, torch.empty(0, dtype=layer.params_dtype)
    if data.numel() == 0:
        raise RefusedError(f"tilejit holds '{name}', so it cannot be loaded again; restart vLLM")
    return data
