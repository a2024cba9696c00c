"""A quantizer of transformers that keeps a checkpoint's matrices as they are quantized."""

import copy
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from transformers import PreTrainedConfig
from transformers.quantizers import HfQuantizer, register_quantization_config, register_quantizer
from transformers.quantizers.auto import AUTO_QUANTIZER_MAPPING
from transformers.utils import cached_file
from transformers.utils.quantization_config import QuantizationConfigMixin

from ..errors import Error, RefusedError
from . import _experts, _formats
from ._checkpoint import Checkpoint, Target, ignored_keys
from ._plans import logger
from ._quantized_linear import QuantizedLinear

METHOD = "tilejit"

_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision")
_HUB_OPTIONS += ("subfolder", "token")  # type: ignore[assignment]
_EXPANDING = {"fp8": "FineGrainedFP8Config", "mxfp4": "Mxfp4Config"}


@register_quantization_config(METHOD)
class KeptQuantization(QuantizationConfigMixin):  # type: ignore[misc]
    """`checkpoint` is the checkpoint's own `quantization_config`."""

    def __init__(self, checkpoint: dict[str, Any], **_: Any) -> None:
        self.quant_method = METHOD
        self.checkpoint = checkpoint


def keep_quantized(kind: Any, name: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The options of `from_pretrained` that load this checkpoint with our quantizer, if it has a
    format for it."""
    hub = {key: options[key] for key in _HUB_OPTIONS if key in options}
    config, options = options.get("config"), dict(options)
    if isinstance(config, PreTrainedConfig):
        stored = config.to_dict()
    else:
        stored = PreTrainedConfig.get_config_dict(config or name, **hub)[0]
    settings = (
        stored.get("quantization_config")
        or (stored.get("text_config") or {}).get("quantization_config")
        or _modelopt_settings(name, hub)
    )
    if not settings:
        return options
    method = settings.get("quant_method", "modelopt" if "quant_algo" in settings else None)
    if method not in _formats.METHODS and method in {None, *AUTO_QUANTIZER_MAPPING}:
        return options  # transformers has a quantizer of its own for it.
    if settings.get("dequantize"):
        return options
    if not isinstance(config, PreTrainedConfig):
        # These two also change the configuration, but `from_pretrained` must see them.
        kept = {key: options.pop(key) for key in ("dtype", "torch_dtype") if key in options}
        options.pop("config", None)
        config, options = kind.config_class.from_pretrained(
            config or name, return_unused_kwargs=True, **options
        )
        options |= hub | kept
    config = copy.deepcopy(config)
    settings = settings | {"quant_method": method}
    config.quantization_config = {"quant_method": METHOD, "checkpoint": settings}
    return options | {"config": config}


def _modelopt_settings(name: Any, hub: dict[str, Any]) -> dict[str, Any] | None:
    """Older releases of ModelOpt write only a file of their own."""
    path = cached_file(
        name,
        "hf_quant_config.json",
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
        **hub,
    )
    return json.loads(Path(path).read_text()).get("quantization") if path else None


@register_quantizer(METHOD)
class Quantizer(HfQuantizer):  # type: ignore[misc]
    """transformers loads the float tensors, and we then read the quantized ones."""

    requires_calibration = True  # It quantizes nothing itself.
    is_trainable = False

    def is_serializable(self) -> bool:
        return False

    def validate_environment(self, *_: Any, device_map: Any = None, **__: Any) -> None:
        if any(str(device) != "cpu" for device in (device_map or {}).values()):
            raise RefusedError("tilejit runs a quantized model on the CPU; leave out device_map")
        with self._advising():
            _formats.check(self.quantization_config.checkpoint)

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str], **_: Any
    ) -> None:
        with self._advising():
            self._checkpoint = Checkpoint(checkpoint_files, self.quantization_config.checkpoint)
            self._targets = self._checkpoint.targets(model)
        self._replaced: dict[str, torch.Tensor] = {}
        for name in self._targets:
            path, _dot, attribute = name.rpartition(".")
            module = model.get_submodule(path)
            self._replaced[name] = parameter = getattr(module, attribute)
            # With no entry in the state dict it is not loaded, and being empty it takes no memory.
            delattr(module, attribute)
            empty = parameter.new_empty([0] * parameter.dim())
            module.register_buffer(attribute, empty, persistent=False)
            model.all_tied_weights_keys.pop(name, None)
        ignored = model._keys_to_ignore_on_load_unexpected or ()
        model._keys_to_ignore_on_load_unexpected = {*ignored, *ignored_keys(self._targets)}

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        # The model keeps its quantizer, which must not keep the files.
        checkpoint, targets, replaced = map(
            self.__dict__.pop, ("_checkpoint", "_targets", "_replaced")
        )
        try:
            for name, target in targets.items():
                with self._advising(name):
                    _load(model, name, replaced[name], checkpoint, target)
        finally:
            checkpoint.close()
        for name, module in model.named_modules():
            if _experts.is_quantized(module) and (refusal := _experts.try_experts(module)):
                with self._advising(name):
                    raise RefusedError(refusal.reason)

    @contextmanager
    def _advising(self, name: str | None = None) -> Iterator[None]:
        try:
            yield
        except Error as error:
            method = self.quantization_config.checkpoint["quant_method"]
            advice = (
                "load the model's unquantized checkpoint, or one in a format that tilejit reads"
            )
            if method in _EXPANDING:
                advice = (
                    f"to expand it, pass quantization_config={_EXPANDING[method]}(dequantize=True)"
                )
            what = f"'{name}' of this" if name else "this"
            message = f"tilejit cannot load {what} {method} checkpoint: {error}; {advice}"
            raise RefusedError(message) from None


def _load(
    model: Any, name: str, like: torch.Tensor, checkpoint: Checkpoint, target: Target
) -> None:
    path, _, attribute = name.rpartition(".")
    module, shape = model.get_submodule(path), like.shape
    is_experts = _experts.is_registered(module) and like.dim() == 3
    if not is_experts and like.dim() != 2:
        raise RefusedError(f"{type(module).__name__} cannot run on quantized weights")
    if is_experts and module.is_transposed:
        if not checkpoint.is_blocks(target):
            raise RefusedError("its experts are stored as [in, out]")
        shape = like.mT.shape
    is_linear = type(module).forward is torch.nn.Linear.forward
    bias = module.bias if is_linear else None
    layer = QuantizedLinear(checkpoint.read(target, shape), like.dtype, bias).eval()
    delattr(module, attribute)
    if is_experts:
        setattr(module, attribute, layer)
    elif refusal := layer.refusal():
        raise RefusedError(refusal.reason)
    elif is_linear:
        model.set_submodule(path, layer)
    else:
        logger.warning("%s is expanded, since %s reads it", name, type(module).__name__)
        weight = layer(torch.eye(shape[-1], dtype=like.dtype, device="cpu")).T.contiguous()
        setattr(module, attribute, torch.nn.Parameter(weight))
