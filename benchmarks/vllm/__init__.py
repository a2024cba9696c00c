"""vLLM with the plug-in, beside stock. ./dev check-vllm shares the servers and the models."""
