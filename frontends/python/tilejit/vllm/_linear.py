"""vLLM's quantized linear layers, on tilejit."""

from collections.abc import Sequence
from typing import Any

import torch
from vllm.model_executor import parameter
from vllm.model_executor.layers import linear

from . import _host
from ._graphs import linear_layer
from ._layers import zeros
from ._schemes import G_IDX, Scheme, Stored


@linear.register_weight_loader_v2_supported_method
class TilejitLinearMethod(linear.LinearMethodBase):
    """Raises RefusedError for a layer that it cannot run."""

    def __init__(self, layer: Any, scheme: Scheme) -> None:
        # The layer is still being made, but it has its sizes.
        self._parts: Sequence[int] = layer.output_partition_sizes
        self._columns: int = getattr(layer, "input_size_per_partition", layer.input_size)
        split_axis = "rows" if sum(self._parts) < layer.output_size else None
        scheme.check(
            self._parts,
            self._columns,
            "columns" if self._columns < layer.input_size else split_axis,
        )
        self._config = _host.claim()
        self._scheme = scheme

    def create_weights(self, layer: Any, *_: Any, weight_loader: Any, **more: Any) -> None:
        for stored in self._scheme.tensors:
            shape = stored.shape(self._parts, self._columns)
            data = zeros(shape, stored.dtype or layer.params_dtype)
            if stored is G_IDX:
                _host.add_parameter(layer, stored.name, data, _load_g_idx)
            else:
                layer.register_parameter(
                    stored.name, _parameter(layer, stored, data, weight_loader)
                )
        _host.add_unused(layer, self._scheme.unused)

    def process_weights_after_loading(self, layer: Any) -> None:
        loaded = {it.name: _host.take(layer, it.name) for it in self._scheme.tensors}
        self._layer = linear_layer(
            _host.with_chosen_activations(self._scheme.fuse(loaded, self._parts)),
            dtype=layer.params_dtype,
            max_tokens=self._config.scheduler_config.max_num_batched_tokens,
        )
        _host.logger.info_once("tilejit runs linear layers in %s", self._scheme.name)

    def apply(self, layer: Any, x: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        y = self._layer(x.reshape(-1, self._columns)).view(*x.shape[:-1], sum(self._parts))
        return y if bias is None else y + bias


def _parameter(layer: Any, stored: Stored, data: torch.Tensor, loader: Any) -> Any:
    """Its class tells vLLM's loader which piece belongs to each part and to each rank."""
    given = {"data": data, "weight_loader": loader}
    if stored.rows is None:
        return parameter.PerTensorScaleParameter(**given)
    row_axis = int(stored.is_transposed)
    given["output_dim"] = row_axis
    packed = {"packed_factor": stored.rows, "packed_dim": row_axis}
    if stored.columns is None:
        return parameter.PackedColumnParameter(**packed, **given)
    given["input_dim"] = 1 - row_axis
    if stored.rows == 1 or stored.dtype is torch.int32:
        return parameter.PackedvLLMParameter(**packed, **given)
    layer.weight_block_size = [stored.rows, stored.columns]
    return parameter.BlockQuantScaleParameter(**given)


def _load_g_idx(param: torch.Tensor, loaded_weight: torch.Tensor, shard_id: Any = None) -> None:
    """With no `shard_id`, the checkpoint has the parts fused already."""
    if isinstance(shard_id, str):
        shard_id = "qkv".index(shard_id)
    param.data[... if shard_id is None else torch.tensor(shard_id)] = loaded_weight
