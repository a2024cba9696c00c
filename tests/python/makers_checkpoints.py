"""Checkpoints that each format's own tools wrote, against the values that those tools give them.

ModelOpt and AutoRound save whole models. The others' packers store each matrix.
"""

import copy
import importlib.util
import runpy
from functools import partial
from pathlib import Path
from typing import Any

import modelopt.torch.quantization as mtq
import pytest
import tokenizers
import torch
import transformers
from auto_round import AutoRound
from auto_round.export.export_to_awq.utils import dequantize_gemm
from auto_round_extension.torch.qlinear_torch_zp import QuantLinear
from compressed_tensors import compressors, quantization
from compressed_tensors.compressors.format import infer_module_format
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from modelopt.torch.export import export_hf_checkpoint
from safetensors.torch import load_file

from checkpoints import EXACT_TOLERANCE
from model_folders import Folder, experts_block
from quantized_folders import check, quantize
from small_models import small_model
from stored_formats import FORMATS, Drawn, Format, described, integers, modelslim

SIZES = {"hidden_size": 128, "moe_intermediate_size": 128, "num_hidden_layers": 1, "vocab_size": 64}

pytestmark = pytest.mark.usefixtures("no_gradients")


def one_file_of(package: str, path: str) -> dict[str, Any]:
    """Its names, without importing the package, which needs a device or an older transformers."""
    spec = importlib.util.find_spec(package)
    assert spec
    assert spec.origin
    return runpy.run_path(str(Path(spec.origin).parent / path))


@pytest.mark.parametrize(
    "recipe", ["NVFP4_DEFAULT_CFG", "FP8_DEFAULT_CFG", "FP8_PER_CHANNEL_PER_TOKEN_CFG"]
)
def test_modelopt(recipe: str, folder: Folder) -> None:
    model = small_model("qwen3_moe", torch.float32, **SIZES, architectures=["Qwen3MoeForCausalLM"])
    block = copy.deepcopy(experts_block(model)[1])
    config = copy.deepcopy(getattr(mtq, recipe))
    mtq.quantize(model, config, lambda it: it(torch.arange(64)[None]))
    export_hf_checkpoint(model, export_dir=folder.path)
    stored = load_file(folder.weights)

    def values(name: str) -> torch.Tensor:
        codes, scale = stored[f"{name}.weight"], stored[f"{name}.weight_scale"]
        if codes.dtype is not torch.uint8:
            return codes.float() * scale.reshape(-1, 1)
        weight = mtq.qtensor.NVFP4QTensor((len(codes), 2 * codes.shape[1]), torch.float32, codes)
        whole = stored[f"{name}.weight_scale_2"]
        return weight.dequantize(scale=scale, double_scale=whole, block_sizes={-1: 16})

    set_experts(block, values)
    folder.check(block, target="cpu")


def set_experts(block: Any, values: Any) -> None:
    """Replace them, and check that each is still close to what was quantized."""
    for e in range(block.experts.num_experts):
        gate, up = block.experts.gate_up_proj[e].chunk(2)
        for name, weight in ("gate", gate), ("up", up), ("down", block.experts.down_proj[e]):
            rounded = values(f"model.layers.0.mlp.experts.{e}.{name}_proj")
            assert 0 < (rounded - weight).norm() / weight.norm() < 0.2
            weight.copy_(rounded)


@pytest.mark.parametrize(
    ("format", "bits", "sym"),
    [("auto_gptq", 4, True), ("auto_gptq", 8, True), ("auto_awq", 4, False)],
)
def test_auto_round(format: str, bits: int, sym: bool, folder: Folder) -> None:
    model = small_model("qwen3_moe", torch.float32, **SIZES)
    block = copy.deepcopy(experts_block(model)[1])
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words)
    rounder = AutoRound(
        model,
        tokenizer,
        bits=bits,
        sym=sym,
        group_size=32,
        iters=0,
        disable_opt_rtn=True,
        amp=False,
    )
    rounder.quantize_and_save(str(folder.path), format=format)
    folder.path = next(folder.path.rglob("config.json")).parent
    stored = {
        n: t for file in folder.path.glob("*.safetensors") for n, t in load_file(file).items()
    }

    def values(name: str) -> torch.Tensor:
        codes, zeros, scales = (stored[f"{name}.{it}"] for it in ("qweight", "qzeros", "scales"))
        if format == "auto_awq":
            return dequantize_gemm(codes, zeros, scales.float(), bits, 32).T
        layer = QuantLinear(bits, 32, 128, 128, bias=False)
        layer.qweight, layer.qzeros, layer.scales = codes, zeros, scales.float()
        return layer(torch.eye(128)).T

    set_experts(block, values)
    folder.check(block, target="cpu")


def compress(n: int, k: int, scheme: Any) -> Drawn:
    weight, arguments = torch.randn(n, k) / k**0.5, scheme.weights
    rows, columns = arguments.block_structure or (1, arguments.group_size or k)
    blocks = weight.view(n // rows, rows, k // columns, columns)
    if arguments.strategy == "tensor":
        blocks = weight.view(1, n, 1, k)
    parts = {"weight": weight}
    if arguments.strategy == "tensor_group":
        parts["weight_global_scale"] = generate_gparam(weight.min(), weight.max())
    bounds = blocks.amin((1, 3)), blocks.amax((1, 3))
    scale, zero = calculate_qparams(*bounds, arguments, parts.get("weight_global_scale"))
    parts |= {"weight_scale": scale, "weight_zero_point": zero}
    compressor = compressors.BaseCompressor.get_value_from_registry(scheme.format)
    stored = compressor.compress(parts, scheme)
    return stored, compressor.decompress(stored, scheme)["weight"].float()


@pytest.mark.parametrize(
    "preset",
    "W4A16 W4A16_ASYM W8A16 W8A8 W4A8 FP8 FP8_DYNAMIC FP8_BLOCK MXFP4 MXFP8 NVFP4".split(),  # noqa: SIM905
)
def test_compressed_tensors(preset: str, folder: Folder) -> None:
    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    if scheme.weights.group_size == 128:
        scheme.weights.group_size = 32
    if scheme.weights.block_structure:
        scheme.weights.block_structure = [32, 32]
    scheme.format = infer_module_format(torch.nn.Linear, scheme).value
    config = quantization.QuantizationConfig(
        config_groups={"group_0": scheme}, format=scheme.format
    )
    format = Format(partial(compress, scheme=scheme), config.model_dump(mode="json"))
    format.int8_activations = preset.endswith("A8")
    block = quantize(folder, "qwen2_moe", format)
    if preset == "NVFP4":  # The package rounds these values to bf16.
        folder.check(block, target="cpu", tolerance=EXACT_TOLERANCE)
    else:
        check(folder, block, format)


def test_auto_gptq_in_activation_order(folder: Folder) -> None:
    layer_type = one_file_of("auto_gptq", "nn_modules/qlinear/qlinear_cuda.py")["QuantLinear"]

    def draw(n: int, k: int) -> Drawn:
        _, zeros, scales, values = integers(n, k, 4, 32, symmetric=False)
        columns = torch.randperm(k)
        linear, layer = torch.nn.Linear(k, n, bias=False), layer_type(4, 32, k, n, bias=False)
        linear.weight.copy_(values[:, columns])
        layer.pack(linear, scales, zeros.float(), (columns // 32).int())
        return layer.state_dict(), values[:, columns]

    format = Format(draw, FORMATS["GPTQ in activation order"].config)
    check(folder, quantize(folder, "qwen2_moe", format), format)


def test_msmodelslim_w4a8(folder: Folder) -> None:
    path = "core/quant_service/modelslim_v1/save/utils/pack.py"
    pack = one_file_of("msmodelslim", path)["w4a8_pack_int4"]

    def draw(n: int, k: int) -> Drawn:
        parts, values = modelslim(n, k, 4)
        return parts | {"weight": pack((values / parts["weight_scale"]).round())}, values

    format = described(draw, "W4A8_DYNAMIC")
    check(folder, quantize(folder, "qwen2_moe", format), format)
