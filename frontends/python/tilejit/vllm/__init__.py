"""The plug-in for vLLM, which calls `register` in each of its processes.

This module imports neither vLLM nor PyTorch, so that it costs little while it is off.
"""

import logging
import os

from .._stats import Stats, stats

__all__ = ["WorkerExtension", "register"]

SETTING = "TILEJIT_VLLM"
# Each release of vLLM changes the classes that the plug-in derives from.
KNOWN_RELEASES = ("0.32",)

logger = logging.getLogger("vllm.tilejit")  # vLLM prints only the loggers under its own.


def register() -> None:
    """Offer tilejit's methods to vLLM, if TILEJIT_VLLM is 1."""
    setting = os.environ.get(SETTING, "")
    if setting in ("", "0"):
        return
    if reason := _obstacle(setting):
        logger.warning("tilejit stays off: %s", reason)
        return
    from . import _configs, _experts

    _experts.register()
    _configs.register()


def _obstacle(setting: str) -> str | None:
    if setting != "1":
        return f"{SETTING} is {setting!r}; set it to 1 or 0"
    import vllm
    from vllm.platforms import current_platform

    if ".".join(vllm.__version__.split(".")[:2]) not in KNOWN_RELEASES:
        return f"it knows vLLM {', '.join(KNOWN_RELEASES)}, and this is {vllm.__version__}"
    if not current_platform.is_cpu():
        return f"it needs vLLM's CPU build, and this one is for {current_platform.device_name}"
    return None


class WorkerExtension:
    """For vLLM's --worker-extension-cls: its `collective_rpc` then reaches the counters."""

    def tilejit_stats(self) -> Stats:
        return stats()
