"""A quantized model's folder gives what transformers computes from the same values."""

import re
from functools import partial
from typing import Any

import pytest
import torch

import tilejit
from model_folders import Folder
from model_keys import KEYS
from quantized_folders import check, quantize
from stored_formats import FORMATS, Drawn, Format, awq, fp8, gptq, microscaled, nvfp4

pytestmark = pytest.mark.usefixtures("no_gradients")


def declared_weights(folder: Folder) -> list[str]:
    done = folder.tool("graph")
    assert done.returncode == 0, done.stderr
    return re.findall(r"weight (\w+: \w+)", done.stdout)


@pytest.mark.parametrize("name", FORMATS)
def test_each_format(name: str, folder: Folder) -> None:
    format = FORMATS[name]
    block = quantize(folder, "qwen2_moe", format)
    for target in "cpu", "eigen", "a2a3-sim", "a5-sim":
        check(folder, block, format, target)
    # The config alone gives the same weights.
    with_files = declared_weights(folder)
    folder.weights.unlink()
    assert declared_weights(folder) == with_files


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("gemma4", "GPTQ in activation order"),
        ("kimi_k25", "W4A16"),
        ("llama4", "W8A8"),
        ("minimax_m3_vl", "ModelOpt MXFP8"),
        ("nemotron_h", "W8A8"),
        ("qwen3_5_moe", "ModelOpt NVFP4"),
    ],
)
def test_other_families(family: str, name: str, folder: Folder) -> None:
    check(folder, quantize(folder, family, FORMATS[name]), FORMATS[name])


def test_bf16_rows(folder: Folder) -> None:
    block = quantize(folder, "qwen3_moe", FORMATS["ModelOpt NVFP4"])
    folder.check(block, torch.bfloat16, "cpu")


def test_fp4_experts_among_fp8_weights(folder: Folder) -> None:
    def fp4_expert(n: int, k: int) -> Drawn:
        parts, values = microscaled(n, k, 4, ("weight", "scale"))
        scale = parts["scale"].view(torch.float8_e8m0fnu)
        return {"weight": parts["weight"].view(torch.int8), "scale": scale}, values

    shared = partial(fp8, block=(32, 32), scale="scale")
    format = Format(shared, {"quant_method": "fp8", "weight_block_size": [32, 32]})
    block = quantize(
        folder,
        "deepseek_v4",
        format,
        lambda name: shared if "shared" in name else fp4_expert,
        expert_dtype="fp4",
    )
    folder.check(block, target="cpu")


def test_fused_fp8_experts_that_are_transposed(folder: Folder) -> None:
    settings = KEYS["qwen3_vl_moe"] | {"hidden_size": 96, "moe_intermediate_size": 64}
    block = folder.save_block("qwen3_vl_moe", settings, fused=True)
    for kind, weight in block.experts.named_parameters():
        drawn = [fp8(len(it), it.shape[1], block=(32, 32)) for it in weight]
        weight.copy_(torch.stack([values for _, values in drawn]))
        name = f"model.language_model.layers.3.mlp.experts.{kind}"
        for suffix, part in ("", "weight"), ("_scale_inv", "weight_scale"):
            folder.change({name + suffix: torch.stack([it[part] for it, _ in drawn]).mT})
    quantization = {"quant_method": "fp8", "weight_block_size": [32, 32]}
    folder.write_config("qwen3_vl_moe", settings, quantization_config=quantization)
    folder.check(block, target="cpu")


def mixed_precision(layers: dict[str, str]) -> dict[str, Any]:
    entries = {f"model.layers.3.mlp.{name}": {"quant_algo": it} for name, it in layers.items()}
    return {
        "quant_method": "modelopt",
        "quant_algo": "MIXED_PRECISION",
        "quantized_layers": entries,
    }


@pytest.mark.parametrize(
    ("routed", "shared", "config"),
    [
        (
            "ModelOpt NVFP4",
            "ModelOpt FP8",
            mixed_precision({"experts": "NVFP4", "shared_expert": "FP8"}),
        ),
        ("ModelOpt FP8", None, {"quant_algo": "FP8", "ignore": ["*.3.mlp.shared_expert*"]}),
        ("W4A16", None, FORMATS["W4A16"].config | {"ignore": [r"re:(?!.*\.experts\.)"]}),
        ("AWQ", None, FORMATS["AWQ"].config | {"modules_to_not_convert": ["shared_expert"]}),
        ("GPTQ", None, FORMATS["GPTQ"].config | {"dynamic": {"+:.*": {}, "-:.*shared": {}}}),
        (
            "GPTQ",
            "GPTQ v2 of 8 bits",
            FORMATS["GPTQ"].config
            | {
                "dynamic": {"+:.*shared": {"bits": 8, "sym": False, "checkpoint_format": "gptq_v2"}}
            },
        ),
    ],
)
def test_modules_that_differ(routed: str, shared: str | None, config: Any, folder: Folder) -> None:
    def draw_for(name: str) -> Any:
        return (shared and FORMATS[shared].draw) if "shared" in name else FORMATS[routed].draw

    block = quantize(folder, "qwen2_moe", Format(nvfp4, config), draw_for)
    folder.check(block, target="cpu")
    with_files = declared_weights(folder)
    folder.weights.unlink()
    assert declared_weights(folder) == with_files


def test_the_tensors_overrule_a_gptq_config(folder: Folder) -> None:
    config = FORMATS["GPTQ"].config  # Symmetric, and not in activation order.
    format = Format(FORMATS["GPTQ in activation order"].draw, config)
    folder.check(quantize(folder, "qwen3_moe", format), target="cpu")


def test_a_placeholder_for_the_zero_points_of_symmetric_gptq(folder: Folder) -> None:
    def draw(n: int, k: int) -> Drawn:
        parts, values = FORMATS["GPTQ"].draw(n, k)
        return parts | {"qzeros": torch.zeros_like(parts["qzeros"])}, values

    folder.check(quantize(folder, "qwen3_moe", Format(draw, FORMATS["GPTQ"].config)), target="cpu")


@pytest.mark.parametrize(
    ("name", "part", "tensor", "cause"),
    [
        ("GPTQ", "g_idx", torch.zeros(96, dtype=torch.int32), "give each group 32 columns"),
        ("GPTQ in activation order", "g_idx", None, "which the checkpoint lacks"),
        ("AWQ", "qweight", torch.zeros(12, 64, dtype=torch.int32), "call for [64, 96]"),
        ("AWQ", "qzeros", torch.zeros(3, 8), "awq_zeros is a matrix of i32, not f32[3, 8]"),
        ("ModelOpt NVFP4", "pre_quant_scale", torch.ones(96), "does not use the checkpoint's"),
        ("ModelOpt NVFP4", "weight_scale_2", None, "which the checkpoint lacks"),
        ("W4A16", "weight_g_idx", torch.ones(96), "does not use the checkpoint's"),
        ("W4A16", "weight_zero_point", torch.ones(8, 3), "does not use the checkpoint's"),
        ("msmodelslim W8A8", "weight_offset", torch.ones(64, 1), "an offset that is not 0"),
    ],
)
def test_a_part_that_does_not_fit(
    name: str, part: str, tensor: Any, cause: str, folder: Folder
) -> None:
    quantize(folder, "qwen3_moe", FORMATS[name])
    folder.change({f"model.layers.3.mlp.experts.2.up_proj.{part}": tensor})
    assert cause in folder.refusal()


@pytest.mark.parametrize(
    "library", [torch.Tensor.clone, torch.Tensor.numpy], ids=["torch", "numpy"]
)
def test_from_checkpoint(library: Any) -> None:
    graph = tilejit.Graph("""
        input x: f32[tokens, 64]
        weight w: i4[40, 64]
        weight scales: f16[40, 2]
        weight zeros: i8[40, 2]
        output y = linear(x, w, w_scale=scales, w_zero=zeros, block=[1, 32])""")
    x = torch.randn(3, 64)
    for layout, (parts, values) in (
        ("awq", awq(40, 64)),
        ("gptq", gptq(40, 64, 4, 32, False, True, 1)),
    ):
        order = parts.get("g_idx", torch.zeros(64)).argsort(stable=True).int()
        strided = library(parts["qweight"].T.contiguous()).T
        codes = tilejit.from_checkpoint(strided, layout, library(order))
        zeros = tilejit.from_checkpoint(library(parts["qzeros"]), f"{layout}_zeros")
        assert type(codes) is type(zeros) is type(strided)
        y = tilejit.Function(graph)(x[:, order], codes, parts["scales"].T.contiguous(), zeros)
        torch.testing.assert_close(y, x @ values.T)


def test_from_checkpoint_names_what_is_wrong() -> None:
    stored = torch.zeros(4, 6, dtype=torch.int32)
    for arguments, cause in [
        ((stored, "marlin"), "'marlin' is not one of gptq, "),
        ((stored.float(), "gptq"), r"a matrix of i32, not f32\[4, 6\]"),
        ((stored[:3], "awq"), "rows of 3 codes do not fill whole bytes"),
        ((stored, "gptq", torch.arange(31).int()), r"'order' must be i32\[32\]"),
        ((stored, "gptq", torch.arange(32).int() + 1), "names column 32 of 32"),
    ]:
        with pytest.raises(tilejit.BadInputError, match=cause):
            tilejit.from_checkpoint(*arguments)
