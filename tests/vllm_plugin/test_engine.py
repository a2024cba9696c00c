"""Small checkpoints in vLLM's engine, run eagerly, against transformers on the same values."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pytest
import torch
import vllm
from vllm.distributed import cleanup_dist_env_and_memory

import tilejit
from benchmarks.vllm.formats import FORMATS
from tilejit.vllm import logger

from . import small_checkpoints as small


@pytest.fixture(autouse=True)
def in_this_process_and_without_amx(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "0")
    monkeypatch.setattr("tilejit.vllm._configs._STOCK_HAS_AMX", False)


@contextmanager
def engine(checkpoint: Path, **options: Any) -> Iterator[Any]:
    llm = vllm.LLM(
        str(checkpoint),
        skip_tokenizer_init=True,
        enforce_eager=True,
        max_model_len=128,
        max_num_batched_tokens=128,
        max_num_seqs=4,
        max_logprobs=-1,
        kv_cache_memory_bytes=16 << 20,
        **options,
    )
    try:
        yield llm
    finally:
        llm.llm_engine.engine_core.shutdown()
        cleanup_dist_env_and_memory()


def generate(llm: Any, count: int) -> tuple[list[int], torch.Tensor]:
    """The prompt and so many more tokens, and the log-probabilities for each but the first."""
    every = small.VOCABULARY
    sampling = vllm.SamplingParams(
        temperature=0, max_tokens=count, ignore_eos=True, logprobs=every, prompt_logprobs=every
    )
    (result,) = llm.generate({"prompt_token_ids": small.PROMPT}, sampling, use_tqdm=False)
    (output,) = result.outputs
    steps = [*result.prompt_logprobs[1:], *output.logprobs]
    logprobs = torch.tensor([[step[word].logprob for word in range(every)] for step in steps])
    return [*small.PROMPT, *output.token_ids], logprobs


def check(llm: Any, reference: Path, bound: float) -> dict[str, float]:
    """Returns what four steps of the engine added to the counters."""
    before: Any = tilejit.stats()
    tokens, logprobs = generate(llm, 4)
    small.assert_close(logprobs, small.logits(reference, tokens), bound)
    after: Any = tilejit.stats()
    return {name: after[name] - before[name] for name in after}


def methods(llm: Any) -> dict[str, Any]:
    def find(model: Any) -> dict[str, Any]:
        modules = model.model.layers[0].named_modules()
        return {
            name.rpartition(".")[2]: module.quant_method
            for name, module in modules
            if hasattr(module, "quant_method")
        }

    return dict(llm.apply_model(find)[0])


def is_ours(method: Any) -> bool:
    return type(method).__module__.startswith("tilejit.")


def assert_warm(counters: dict[str, float], calls: int) -> None:
    assert counters["calls"] == calls <= counters["launches"]
    assert counters["compiles"] == counters["cache_hits"] == counters["fallbacks"] == 0


@pytest.mark.parametrize("format", FORMATS)
def test_format(tmp_path: Path, format: str) -> None:
    checkpoint, reference = small.make(tmp_path, "qwen3_moe", format)
    with engine(checkpoint) as llm:
        ours = {name for name, method in methods(llm).items() if is_ours(method)}
        assert ours == {"routed_experts", "qkv_proj", "o_proj"}
        assert_warm(check(llm, reference, small.bound_for(format)), calls=4 * 2 * len(ours))


@pytest.mark.parametrize(
    ("family", "format", "dtype", "fuses_router"),
    [
        ("qwen3_moe", "bf16", "bfloat16", True),
        ("qwen3_moe", "bf16", "float32", True),
        ("qwen3_moe", "AWQ", "float16", True),
        ("qwen2_moe", "bf16", "bfloat16", True),
        ("qwen2_moe", "W4A16", "bfloat16", True),
        ("glm4_moe", "bf16", "bfloat16", True),
        ("glm4_moe", "DeepSeek-FP8", "bfloat16", True),
        ("gpt_oss", "bf16", "bfloat16", True),
        ("gpt_oss", "MXFP4", "bfloat16", True),
        ("llama4_text", "bf16", "bfloat16", False),
    ],
)
def test_family(tmp_path: Path, family: str, format: str, dtype: str, fuses_router: bool) -> None:
    checkpoint, reference = small.make(tmp_path, family, format)
    with engine(checkpoint, dtype=dtype) as llm:
        found = methods(llm)
        assert is_ours(found["routed_experts"])
        assert found["routed_experts"].is_monolithic == fuses_router
        calls = 4 * 2 * sum(map(is_ours, found.values()))
        assert_warm(check(llm, reference, 1e-4 if dtype == "float32" else 0.02), calls)


def test_latent_attention_takes_a_quantized_projection_apart(tmp_path: Path) -> None:
    """Stock vLLM is far from transformers on this model, so the reference runs in vLLM too."""
    checkpoint, reference = small.make(tmp_path, "deepseek_v3", "DeepSeek-FP8")
    with engine(reference) as llm:
        assert not is_ours(methods(llm)["kv_b_proj"])
        _, expected = generate(llm, 1)
    with engine(checkpoint) as llm:
        assert is_ours(methods(llm)["kv_b_proj"])
        small.assert_close(generate(llm, 1)[1], expected, 0.02)


def test_activations_stay_floats_if_vllm_is_told_so(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("vllm.envs.VLLM_CPU_INT4_W4A8", False, raising=False)
    checkpoint, reference = small.make(tmp_path, "qwen3_moe", "W4A16")
    with engine(checkpoint) as llm:
        check(llm, reference, 0.01)  # With int8 it is 0.017.


def test_experts_that_it_cannot_run_stay_vllms(
    tmp_path: Path, caplog: pytest.LogCaptureFixture, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setattr("tilejit.vllm._graphs._GATED", ())  # As if silu were new.
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    checkpoint, reference = small.make(tmp_path, "qwen3_moe")
    with engine(checkpoint) as llm:
        assert not is_ours(methods(llm)["routed_experts"])
        assert check(llm, reference, 0.02)["calls"] == 0
    assert "tilejit leaves unquantized experts to vLLM: its activation is silu" in caplog.text


def test_quantized_layers_that_it_cannot_run_stay_vllms(
    tmp_path: Path, caplog: pytest.LogCaptureFixture, monkeypatch: pytest.MonkeyPatch
) -> None:
    monkeypatch.setitem(small.FAMILIES["qwen2_moe"], "shared_expert_intermediate_size", 144)
    monkeypatch.setattr(logger, "handlers", [caplog.handler])
    checkpoint, reference = small.make(tmp_path, "qwen2_moe", "W8A8")
    with engine(checkpoint) as llm:
        found = methods(llm)
        assert is_ours(found["routed_experts"]) and not is_ours(found["down_proj"])
        check(llm, reference, small.bound_for("W8A8"))
    assert "layers.1.mlp.shared_expert.down_proj to vLLM: its rows have 144 values" in caplog.text


@pytest.mark.parametrize("format", ["AWQ", "GPTQ"])
def test_linear_layers_stay_vllms_with_amx(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, format: str
) -> None:
    """It also shows that vLLM's own kernels read these checkpoints as we do."""
    monkeypatch.setattr("tilejit.vllm._configs._STOCK_HAS_AMX", True)
    checkpoint, reference = small.make(tmp_path, "qwen3_moe", format)
    with engine(checkpoint) as llm:
        assert [name for name, it in methods(llm).items() if is_ours(it)] == ["routed_experts"]
        check(llm, reference, 0.02)
