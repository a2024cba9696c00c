"""Checks of the plug-in that need vLLM, which ./dev check-vllm runs."""
