"""vLLM's routed experts, on tilejit."""

from typing import Any

import torch
from vllm.model_executor.custom_op import CustomOp, op_registry_oot
from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase, UnquantizedFusedMoEMethod
from vllm.model_executor.layers.fused_moe.config import FUSED_MOE_UNQUANTIZED_CONFIG
from vllm.model_executor.layers.fused_moe.router.cpu_router import CPURouter

from ..errors import RefusedError
from . import _host
from ._graphs import Activation, Projection, Router, experts_layer
from ._layers import zeros
from ._schemes import FLOATS, G_IDX, GPT_OSS, Scheme, Stored


class ExpertsMethod(FusedMoEMethodBase):
    """Raises RefusedError for experts that it cannot run."""

    def __init__(self, moe: Any, scheme: Scheme) -> None:
        FusedMoEMethodBase.__init__(self, moe)
        if moe.moe_parallel_config.enable_eplb:
            raise RefusedError("EPLB moves experts between ranks")
        self._activation = Activation(
            moe.activation.value, moe.swiglu_limit, moe.swiglu_alpha, moe.swiglu_beta
        )
        if self._activation.is_interleaved and scheme not in (FLOATS, GPT_OSS):
            raise RefusedError(f"its gate and up projection are interleaved in {scheme.name}")
        hidden, inner = moe.hidden_dim, moe.intermediate_size_per_partition
        # The rows of each part, and the columns.
        self._shapes = {
            "w13": ([inner, inner] if moe.is_act_and_mul else [inner], hidden),
            "w2": ([hidden], inner),
        }
        scheme.check(*self._shapes["w13"], "rows" if moe.tp_size > 1 else None)
        scheme.check(*self._shapes["w2"], "columns" if moe.tp_size > 1 else None)
        self._config = _host.claim()
        self._scheme = scheme
        self._router: Router | None = None
        self.moe_quant_config = FUSED_MOE_UNQUANTIZED_CONFIG  # Only vLLM's own kernels read it.
        if scheme is GPT_OSS:
            self.weight_dtype = "gpt_oss_mxfp4"  # That model's loader asks.

    def create_weights(
        self,
        layer: Any,
        num_experts: int,
        params_dtype: torch.dtype,
        weight_loader: Any,
        **_: Any,
    ) -> None:
        for stem, (parts, columns) in self._shapes.items():
            for stored in self._scheme.tensors:
                shape = stored.shape(parts, columns)
                _host.add_parameter(
                    layer,
                    f"{stem}_{stored.name}",
                    zeros((num_experts, *shape), stored.dtype or params_dtype),
                    _g_idx_loader(layer) if stored is G_IDX else weight_loader,
                    quant_method=_granularity(stored),
                    is_transposed=stored.is_transposed,
                )
            _host.add_unused(layer, [f"{stem}_{name}" for name in self._scheme.unused])
            if self.moe.has_bias:
                bias = torch.zeros(num_experts, sum(parts), dtype=params_dtype)
                _host.add_parameter(layer, f"{stem}_bias", bias, weight_loader)

    def process_weights_after_loading(self, layer: Any) -> None:
        self._router = _fusable_router(self._config, layer)
        self._layer = experts_layer(
            self._projections(layer, "w13"),
            self._projections(layer, "w2")[0],
            self._activation,
            dtype=self.moe.in_dtype,
            max_tokens=self.moe.max_num_tokens,
            k=self.moe.experts_per_token,
            router=self._router,
            expert_map=layer.expert_map,
            weighs_input=layer.apply_router_weight_on_input,
        )
        routing = "vLLM's router" if self._router is None else "their router"
        _host.logger.info_once("tilejit runs experts in %s, with %s", self._scheme.name, routing)

    def _projections(self, layer: Any, stem: str) -> list[Projection]:
        parts, _ = self._shapes[stem]
        loaded = {it.name: _host.take(layer, f"{stem}_{it.name}") for it in self._scheme.tensors}
        is_interleaved = self._activation.is_interleaved and stem == "w13"
        scheme = self._scheme
        weights = scheme.deinterleave(loaded) if is_interleaved else scheme.split(loaded, parts)
        weights = _host.with_chosen_activations(weights)
        if not self.moe.has_bias:
            return list(map(Projection, weights))
        bias = _host.take(layer, f"{stem}_bias")
        biases = (bias[:, ::2], bias[:, 1::2]) if is_interleaved else bias.split(parts, -1)
        return list(map(Projection, weights, biases))

    def get_fused_moe_quant_config(self, layer: Any) -> Any:
        return self.moe_quant_config

    @property
    def is_monolithic(self) -> bool:
        return self._router is not None

    def apply(
        self,
        layer: Any,
        x: torch.Tensor,
        topk_weights: torch.Tensor,
        topk_ids: torch.Tensor,
        **_: Any,
    ) -> torch.Tensor:
        return self._layer(x, topk_weights.float(), topk_ids.int())

    def apply_monolithic(
        self, layer: Any, x: torch.Tensor, router_logits: torch.Tensor, **_: Any
    ) -> torch.Tensor:
        return self._layer(x, router_logits.float())


class FloatExpertsMethod(ExpertsMethod, UnquantizedFusedMoEMethod):
    """vLLM makes this wherever it asks for its own unquantized method."""

    supports_eplb = False
    maybe_roundup_sizes = FusedMoEMethodBase.maybe_roundup_sizes

    def __init__(self, moe: Any) -> None:
        try:
            super().__init__(moe, FLOATS)
        except RefusedError as error:
            _host.log_refusal("unquantized experts", error)
            # The registry gives no way to decline, so this object turns into vLLM's own.
            self.__class__ = UnquantizedFusedMoEMethod
            UnquantizedFusedMoEMethod.__init__(self, moe)


def register() -> None:
    name = UnquantizedFusedMoEMethod.__name__
    if name not in op_registry_oot:
        CustomOp.register_oot(FloatExpertsMethod, name=name)
    elif op_registry_oot[name] is not FloatExpertsMethod:
        _host.log_refusal("unquantized experts", RefusedError("another plug-in has taken them"))


def _granularity(stored: Stored) -> str:
    """How vLLM's loader shares out a tensor of scales or zero points."""
    if stored.columns is None:
        return "tensor" if stored.rows is None else "channel"
    return "group" if stored.rows == 1 or stored.dtype is torch.int32 else "block"


def _g_idx_loader(layer: Any) -> Any:
    """vLLM's loader has no case for it."""

    def load(
        param: torch.Tensor,
        loaded_weight: torch.Tensor,
        weight_name: str,
        shard_id: str,
        expert_id: int,
        return_success: bool = False,
    ) -> bool:
        place: int = layer.expert_map_manager.map_global_to_local(expert_id)
        if place >= 0:
            param.data[place, int(shard_id == "w3")] = loaded_weight
        return place >= 0

    vars(load)["supports_moe_loading"] = True
    return load


def _fusable_router(config: Any, layer: Any) -> Router | None:
    """The layer's router as the op `route`, if that does all that vLLM's would."""
    runner = config.compilation_config.static_forward_context.get(layer.layer_name)
    router = getattr(runner, "router", None)
    if (
        type(router) is not CPURouter
        or router is None
        or router.custom_routing_function is not None
        or router.scoring_func not in ("softmax", "sigmoid")
        or config.aux_output_config.enable_return_routed_experts
    ):
        return None
    experts, bias = router.global_num_experts, router.e_score_correction_bias
    if router.use_grouped_topk:
        return Router(
            experts,
            router.scoring_func,
            router.renormalize,
            None if bias is None else bias.float(),
            router.num_expert_group,
            router.topk_group,
            group_top=1 if bias is None else 2,
            scale=router.routed_scaling_factor,
        )
    is_plain = router.scoring_func == "softmax" and bias is None
    if is_plain and router.routed_scaling_factor == 1:
        return Router(experts, renormalize=router.renormalize)
    return None
