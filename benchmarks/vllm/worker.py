"""Runs inside vLLM's worker, and times layers of its model by themselves."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from vllm.forward_context import set_forward_context
from vllm.model_executor.layers.fused_moe import MoERunner
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod

from tilejit.vllm import WorkerExtension

SECONDS = 0.5


class Timer(WorkerExtension):
    def time_layers(self: Any, tokens: int) -> dict[str, float]:
        """The mean seconds of a layer of each kind. They take turns, so none stays in cache."""
        modules = list(self.get_model().modules())
        experts = [it for it in modules if isinstance(it, MoERunner)]
        linear = [it for it in modules if isinstance(it, LinearBase)]
        linear = [it for it in linear if not isinstance(it.quant_method, UnquantizedLinearMethod)]
        torch.manual_seed(0)
        with torch.no_grad(), set_forward_context(None, self.vllm_config):
            seconds = {"experts": _time_experts(experts, tokens)}
            if linear:
                inputs = [torch.randn(tokens, it.input_size).to(it.params_dtype) for it in linear]
                seconds["linear"] = _time(list(map(partial, linear, inputs)))
        return seconds


def _time_experts(runners: list[Any], tokens: int) -> float:
    """vLLM's router is left out, since it is quicker compiled than here. tilejit's is counted."""
    routers, calls = [], []
    for runner in runners:
        config, experts = runner.moe_config, runner.routed_experts
        x = torch.randn(tokens, config.hidden_dim).to(config.in_dtype)
        logits = torch.randn(tokens, config.num_experts).to(config.in_dtype)
        route = partial(runner.router.select_experts, x, logits)
        if not experts.quant_method.is_monolithic:
            calls.append(partial(experts.forward_modular, x, *route()))
            continue
        calls.append(partial(experts.forward_monolithic, x, logits))
        if type(experts.quant_method).__module__.startswith("vllm."):
            routers.append(route)
    return _time(calls) - (_time(routers) if routers else 0)


def _time(calls: Sequence[Callable[[], object]]) -> float:
    rounds: list[float] = []
    while len(rounds) < 2 or sum(rounds) < SECONDS:
        start = time.perf_counter()
        for call in calls:
            call()
        rounds.append(time.perf_counter() - start)
    return min(rounds) / len(calls)
