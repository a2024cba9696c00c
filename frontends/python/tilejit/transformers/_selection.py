"""Completes the choice of `experts_implementation="tilejit"` or of "tilejit_sdpa".

transformers has no hook for that choice, so the methods of its models that make it are wrapped.
A quantized checkpoint names its own quantizer, so the choice also puts ours in its configuration.
The wrappers change nothing in a model that is given neither name.
"""

from collections.abc import Iterator
from functools import wraps
from typing import Any

import torch
from transformers import PreTrainedModel

from ..errors import RefusedError
from . import _attention, _experts, _forward, _quantizer
from ._plans import logger


def watch_choices() -> None:
    load = PreTrainedModel.from_pretrained.__func__
    post_init = PreTrainedModel.post_init
    set_experts = PreTrainedModel.set_experts_implementation
    set_attention = PreTrainedModel.set_attn_implementation

    @wraps(load)
    def before_loading(
        cls: Any, pretrained_model_name_or_path: Any, *args: Any, **options: Any
    ) -> Any:
        name, config = pretrained_model_name_or_path, options.get("config")
        chosen = getattr(config, "_experts_implementation", None)
        is_ours = options.get("experts_implementation", chosen) == _experts.IMPLEMENTATION
        if (
            is_ours
            and name
            and not (options.get("quantization_config") or options.get("gguf_file"))
        ):
            options = _quantizer.keep_quantized(cls, name, options)
        return load(cls, name, *args, **options)

    @wraps(post_init)
    def after_construction(self: PreTrainedModel) -> None:
        post_init(self)
        if self.config._experts_implementation == _experts.IMPLEMENTATION:
            _choose_experts(self, is_ours=True)
        _restore_attention_name(self)

    @wraps(set_experts)
    def after_experts(self: PreTrainedModel, experts_implementation: Any) -> None:
        if experts_implementation != _experts.IMPLEMENTATION and any(
            map(_experts.is_quantized, self.modules())
        ):
            raise RefusedError("only tilejit runs these quantized experts; load the model anew")
        set_experts(self, experts_implementation)
        for model in self.modules():
            if isinstance(model, PreTrainedModel):
                choice = _choice_for(model, self, experts_implementation)
                if choice is not None:
                    _choose_experts(model, is_ours=choice == _experts.IMPLEMENTATION)

    @wraps(set_attention)
    def after_attention(
        self: PreTrainedModel, attn_implementation: Any, *args: Any, **kwargs: Any
    ) -> None:
        set_attention(self, attn_implementation, *args, **kwargs)
        if isinstance(attn_implementation, str):
            for module in self.modules():
                _attention.release(module)
        _restore_attention_name(self)

    PreTrainedModel.from_pretrained = classmethod(before_loading)
    PreTrainedModel.post_init = after_construction
    PreTrainedModel.set_experts_implementation = after_experts
    PreTrainedModel.set_attn_implementation = after_attention


def _choice_for(part: PreTrainedModel, model: PreTrainedModel, choices: Any) -> Any:
    if not isinstance(choices, dict):
        return choices
    keys = [key for key in model.config.sub_configs if getattr(model.config, key) is part.config]
    return choices.get(keys[0] if keys else "")


def _choose_experts(model: PreTrainedModel, is_ours: bool) -> None:
    """transformers' own choice reaches only the experts that are on its registry."""
    left = set()
    for module in _own_modules(model):
        if _experts.is_llama4(module) and not is_ours:
            _forward.uninstall(module)
        elif _experts.is_llama4(module) and not _forward.has_foreign_forward(module):
            _forward.install(module, _experts.run_llama4)
        elif is_ours and _experts.is_unregistered(module):
            left.add(type(module).__name__)
    for name in sorted(left):
        logger.warning("%s stays with PyTorch: %s", name, _experts.UNREGISTERED)


def _own_modules(module: torch.nn.Module) -> Iterator[torch.nn.Module]:
    for child in module.children():
        if not isinstance(child, PreTrainedModel):
            yield child
            yield from _own_modules(child)


def _restore_attention_name(model: PreTrainedModel) -> None:
    """Models choose their code by comparing the name with "sdpa", so ours must not stay."""
    chosen = {}
    for module in model.modules():
        config: Any = vars(module).get("config")
        is_named = getattr(config, "_attn_implementation", None) == _attention.ATTENTION
        # A part that was built earlier may have restored the name in a shared configuration.
        if is_named or _attention.is_taken(module):
            chosen[id(config)] = config
    if not chosen:
        return
    for config in chosen.values():
        if getattr(config, "_attn_implementation", None) == _attention.ATTENTION:
            config._attn_implementation_internal = "sdpa"
    for name, module, why_not in _attention.survey(model):
        if id(vars(module).get("config", model.config)) in chosen:
            if why_not:
                logger.warning("%s stays with PyTorch: %s", name, why_not)
            else:
                _attention.take(module)
