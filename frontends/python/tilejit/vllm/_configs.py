"""vLLM's quantization configs, giving tilejit's methods for the layers that it can run."""

from typing import Any

import torch
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase
from vllm.model_executor.layers.quantization import (
    auto_awq,
    auto_gptq,
    fp8,
    get_quantization_config,
    modelopt,
    mxfp4,
    register_quantization_config,
)
from vllm.model_executor.layers.quantization.compressed_tensors import compressed_tensors
from vllm.model_executor.layers.quantization.utils.gptq_utils import get_linear_quant_method
from vllm.model_executor.layers.quantization.utils.quant_utils import is_layer_skipped
from vllm.model_executor.models.utils import WeightsMapper
from vllm.scalar_type import scalar_types

from ..errors import RefusedError
from . import _host, _schemes
from ._experts import ExpertsMethod
from ._linear import TilejitLinearMethod
from ._schemes import Scheme

# vLLM's linear kernels use these matrix units, and ours do not.
_STOCK_HAS_AMX = torch.cpu._is_amx_tile_supported()


class _Offering:
    """Comes before one of vLLM's configs among the bases."""

    def _scheme(self, layer: Any, prefix: str) -> Scheme | None:
        """None for a layer that is not quantized."""
        raise NotImplementedError

    def _stock_can_read(self) -> bool:
        return True

    def get_quant_method(self, layer: Any, prefix: str) -> Any:
        try:
            if isinstance(layer, RoutedExperts | LinearBase) and (
                ours := self._ours(layer, prefix)
            ):
                return ours
        except RefusedError as error:
            if not self._stock_can_read():
                raise RefusedError(f"neither vLLM nor tilejit can run {prefix}: {error}") from None
            _host.log_refusal(prefix, error)
        stock: Any = super()
        return stock.get_quant_method(layer, prefix)

    def _ours(self, layer: Any, prefix: str) -> Any:
        scheme = self._scheme(layer, prefix)
        if scheme is None:
            return None
        if isinstance(layer, RoutedExperts):
            return ExpertsMethod(layer.moe_config, scheme)
        stock_runs = scheme.has_stock_linear and layer.output_partition_sizes[-1] % 32 == 0
        if _STOCK_HAS_AMX and stock_runs and self._stock_can_read():
            _host.logger.info_once("tilejit leaves linear layers in %s to AMX", scheme.name)
            return None
        return TilejitLinearMethod(layer, scheme)


class CompressedTensors(_Offering, compressed_tensors.CompressedTensorsConfig):
    def _scheme(self, layer: Any, prefix: str) -> Scheme | None:
        names = [prefix]
        if isinstance(layer, RoutedExperts):
            self._add_fused_moe_to_target_scheme_map()
            stems = layer.ckpt_gate_proj_name, layer.ckpt_up_proj_name, layer.ckpt_down_proj_name
            names = [f"{prefix}.0.{stem}" for stem in stems if stem]
        found, *others = [self.get_scheme_dict(layer, name) for name in names]
        if any(other != found for other in others):
            raise RefusedError("its projections are in different formats")
        if found is None:
            return None
        if self.transform_config:
            raise RefusedError("the checkpoint has transforms")
        return _schemes.compressed_tensors(
            found["format"], found["weights"], found.get("input_activations")
        )


class Fp8(_Offering, fp8.Fp8Config):
    def _scheme(self, layer: Any, prefix: str) -> Scheme | None:
        mode = self.ignored_layers_match_mode
        if is_layer_skipped(
            prefix, self.ignored_layers, self.packed_modules_mapping, match_mode=mode
        ):
            return None
        if self.store_dtype and isinstance(layer, RoutedExperts):
            raise RefusedError(f"it is stored as {self.store_dtype}")
        if self.weight_block_size is None:
            return _schemes.fp8("tensor")
        return _schemes.fp8("block", self.weight_block_size, scale="weight_scale_inv")


class Awq(_Offering, auto_awq.AutoAWQConfig):
    def _scheme(self, layer: Any, prefix: str) -> Scheme | None:
        if is_layer_skipped(
            prefix, self.modules_to_not_convert, self.packed_modules_mapping, match_mode="substring"
        ):
            return None
        version = self.full_config.get("version") or "gemm"
        return _schemes.awq(self.weight_bits, self.group_size, version)


class Gptq(_Offering, auto_gptq.AutoGPTQConfig):
    """vLLM's own refuses zero points and activation order."""

    TYPE_MAP = auto_gptq.AutoGPTQConfig.TYPE_MAP | {
        (4, False): scalar_types.uint4,
        (8, False): scalar_types.uint8,
    }

    def __init__(self, weight_bits: int, group_size: int, desc_act: bool, *more: Any) -> None:
        super().__init__(weight_bits, group_size, False, *more)
        self._is_ordered = desc_act and group_size > 0
        if self.lm_head_quantized and not self._stock_can_read():
            raise RefusedError("neither vLLM nor tilejit reads a GPTQ lm_head of this kind")

    def _stock_can_read(self) -> bool:
        rules = [rule for rule in self.dynamic.values() if rule]
        is_symmetric = self.is_sym and all(rule.get("sym", True) for rule in rules)
        return is_symmetric and not self._is_ordered

    def get_checkpoint_weight_mapper(self) -> Any:
        """vLLM's drops g_idx."""
        return WeightsMapper() if self._is_ordered else super().get_checkpoint_weight_mapper()

    def _scheme(self, layer: Any, prefix: str) -> Scheme | None:
        # These apply the checkpoint's rules for each layer to a copy of the config.
        find = auto_gptq.get_moe_quant_method
        if not isinstance(layer, RoutedExperts):
            find = get_linear_quant_method
        own = find(self, layer, prefix, lambda config, *_: config)
        if not isinstance(own, Gptq):
            return None
        v2 = self.full_config.get("checkpoint_format") == "gptq_v2"
        return _schemes.gptq(own.weight_bits, own.group_size, own.is_sym, self._is_ordered, v2)


class _ModelOpt(_Offering):
    def _scheme(self: Any, layer: Any, prefix: str) -> Scheme | None:
        # Old checkpoints do not list their vision layers, which are never quantized.
        is_vision = any(it in prefix for it in ("vision_tower", "vision_model", "vit_large"))
        if self.is_layer_excluded(prefix) or is_vision:
            return None
        return _schemes.modelopt(self.quant_method)


class ModelOptFp8(_ModelOpt, modelopt.ModelOptFp8Config):
    pass


class ModelOptNvFp4(_ModelOpt, modelopt.ModelOptNvFp4Config):
    pass


class ModelOptMixed(_Offering, modelopt.ModelOptMixedPrecisionConfig):
    def _scheme(self, layer: Any, prefix: str) -> Scheme | None:
        algorithm = None if self.is_layer_excluded(prefix) else self._resolve_quant_algo(prefix)
        return None if algorithm is None else _schemes.modelopt(algorithm)


class GptOss(_Offering, mxfp4.GptOssMxfp4Config):
    def _scheme(self, layer: Any, prefix: str) -> Scheme | None:
        return _schemes.GPT_OSS if isinstance(layer, RoutedExperts) else None


_CONFIGS = {
    CompressedTensors: ["compressed-tensors"],
    Fp8: ["fp8"],
    Awq: ["awq", "auto_awq", "awq_marlin"],
    Gptq: ["gptq", "auto_gptq", "gptq_marlin"],
    ModelOptFp8: ["modelopt"],
    ModelOptNvFp4: ["modelopt_fp4"],
    ModelOptMixed: ["modelopt_mixed"],
    GptOss: ["gpt_oss_mxfp4"],
}


def register() -> None:
    for config, names in _CONFIGS.items():
        for name in names:
            if issubclass(config, get_quantization_config(name)):
                register_quantization_config(name)(config)
            else:
                _host.log_refusal(name, RefusedError("another plug-in has taken it"))
