"""Quantized checkpoints in transformers, beside stock models with the weights that they mean."""

import copy
import json
import pickle
import re
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import tilejit as tj
from comparisons import TOKENS, assert_close, counted, errors
from small_models import small_model
from stored_formats import FORMATS, Format, fp8, microscaled
from tilejit.transformers import swap

pytestmark = pytest.mark.usefixtures("no_gradients")

PROJECTION = r".*(_proj|_mqa|\.w\d)\.weight"
BLOCK_FP8 = Format(
    partial(fp8, block=(32, 32), scale="weight_scale_inv"),
    {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [32, 32]},
)
# transformers cannot open the others' folders, whose config.json does not say what they are.
READ = [name for name in FORMATS if not name.startswith(("msmodelslim", "AWQ beside"))]
LINEAR_AND_EXPERTS = 4 + 1

load = transformers.AutoModelForCausalLM.from_pretrained
load_ours = partial(load, experts_implementation="tilejit")


def saved(folder: Path, family: str, **settings: Any) -> dict[str, torch.Tensor]:
    settings = {"num_hidden_layers": 1} | settings
    small_model(family, torch.float32, **settings).save_pretrained(folder / "meant")
    tensors: dict[str, torch.Tensor] = load_file(folder / "meant/model.safetensors")
    return {name: tensor.clone() for name, tensor in tensors.items()}


def write(folder: Path, format: Format, tensors: dict[str, torch.Tensor]) -> Path:
    shutil.copytree(folder / "meant", folder := folder / "stored")
    config = json.loads((folder / "config.json").read_text())
    config |= {"quantization_config": format.config} if format.config else {}
    for name, content in (format.files | {"config.json": config}).items():
        (folder / name).write_text(json.dumps(content))
    save_file({name: it.contiguous() for name, it in tensors.items()}, folder / "model.safetensors")
    return folder


def quantized(
    folder: Path,
    format: Format,
    family: str = "qwen3_moe",
    which: str = PROJECTION,
    **settings: Any,
) -> tuple[Path, Any]:
    """A checkpoint, and the stock model that it means."""
    meant = saved(folder, family, **settings)
    stored: dict[str, torch.Tensor] = {}
    for name, tensor in meant.items():
        if re.fullmatch(which, name):
            parts, meant[name] = format.draw(*tensor.shape)
            stored |= {name.removesuffix("weight") + part: it for part, it in parts.items()}
        else:
            stored[name] = tensor
    save_file(
        {name: it.contiguous() for name, it in meant.items()}, folder / "meant/model.safetensors"
    )
    return write(folder, format, stored), load(folder / "meant")


def bytes_of(model: Any) -> int:
    return sum(tensor.nbytes for tensor in model.state_dict().values())


@pytest.mark.parametrize("name", READ)
def test_runs_each_format_as_it_is_stored(name: str, tmp_path: Path) -> None:
    tj.set_default_engine(tj.Engine("eigen"))  # It compiles nothing. The next test is on "cpu".
    folder, stock = quantized(tmp_path, FORMATS[name])
    model, report = load_ours(folder, output_loading_info=True)
    assert not any(report.values())
    assert bytes_of(model) < 1.05 * (folder / "model.safetensors").stat().st_size
    before = tj.stats()["calls"]
    actual, expected = model(TOKENS).logits, stock(TOKENS).logits
    assert tj.stats()["calls"] - before == LINEAR_AND_EXPERTS
    if name == "W8A8":
        # Each of 7 matmuls in a row has an error of about 1/127, and may tip the routing.
        assert 1e-4 < errors(actual, expected).median() < 7**0.5 * 2 / 127
    else:
        assert_close(actual, expected)


@pytest.mark.parametrize(
    ("family", "format", "settings"),
    [
        ("mixtral", FORMATS["GPTQ in activation order"], {}),
        ("qwen2_moe", FORMATS["ModelOpt NVFP4"], {"decoder_sparse_step": 1}),
        ("deepseek_v3", BLOCK_FP8, {"first_k_dense_replace": 0}),
        ("llama", FORMATS["AWQ"], {"attention_bias": True}),
    ],
)
def test_a_swapped_layer_is_one_graph(
    family: str, format: Format, settings: Any, tmp_path: Path
) -> None:
    folder, stock = quantized(tmp_path, format, family, **settings)
    model = load_ours(folder)
    swap(model, strict=True)
    with counted(3):
        assert_close(model(TOKENS).logits, stock(TOKENS).logits)


def test_gives_what_transformers_expands_block_fp8_to(tmp_path: Path) -> None:
    folder, _ = quantized(tmp_path, BLOCK_FP8)
    expand = transformers.FineGrainedFP8Config(dequantize=True)
    expanded = load_ours(folder, quantization_config=expand)
    assert expanded.model.layers[0].mlp.experts.down_proj.dtype is torch.float32
    assert_close(load_ours(folder)(TOKENS).logits, expanded(TOKENS).logits)


def test_gives_what_transformers_expands_gpt_oss_to(tmp_path: Path) -> None:
    tensors = saved(tmp_path, "gpt_oss")
    for name in [name for name in tensors if re.search(r"experts\.\w+_proj$", name)]:
        experts, columns, rows = tensors.pop(name).shape
        parts, _ = microscaled(experts * rows, columns, bits=4, names=("blocks", "scales"))
        tensors[f"{name}_blocks"] = parts["blocks"].view(experts, rows, -1, 16)
        tensors[f"{name}_scales"] = parts["scales"].view(experts, rows, -1)
    folder = write(tmp_path, Format(BLOCK_FP8.draw, {"quant_method": "mxfp4"}), tensors)
    expand = transformers.Mxfp4Config(dequantize=True)
    expected = load(folder, quantization_config=expand).float()(TOKENS).logits
    model, report = load_ours(folder, output_loading_info=True)
    assert not any(report.values())
    assert bytes_of(model) <= (folder / "model.safetensors").stat().st_size
    assert_close(model(TOKENS).logits, expected)
    swap(model, strict=True)
    with counted(3):
        assert_close(model(TOKENS).logits, expected)


def test_reads_a_quantized_head_and_expands_a_router(tmp_path: Path, caplog: Any) -> None:
    folder, stock = quantized(tmp_path, FORMATS["W4A16"], which=r".*(lm_head|mlp\.gate)\.weight")
    model = transformers.Qwen3MoeForCausalLM.from_pretrained(
        folder, experts_implementation="tilejit"
    )
    assert "mlp.gate.weight is expanded" in caplog.text
    with counted(2):
        assert_close(model(TOKENS).logits, stock(TOKENS).logits)


def test_is_copied_compiled_and_never_given_to_the_models_own_code(tmp_path: Path) -> None:
    folder, stock = quantized(tmp_path, FORMATS["W4A16"])
    model, expected = load_ours(folder), stock(TOKENS).logits
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)), compiled:
        assert_close(twin(TOKENS, use_cache=False).logits, expected)
    with pytest.raises(tj.RefusedError, match="only tilejit runs these quantized experts"):
        model.set_experts_implementation("eager")
    with torch.enable_grad(), pytest.raises(tj.RefusedError, match="inference only"):
        model.train()(TOKENS, labels=TOKENS).loss.backward()


def test_is_left_to_transformers_unless_tilejit_is_chosen(tmp_path: Path) -> None:
    folder, stock = quantized(tmp_path, BLOCK_FP8)
    with counted(0):
        assert_close(load(folder)(TOKENS).logits, stock(TOKENS).logits)


def changed(name: str, **changes: Any) -> Format:
    return Format(FORMATS[name].draw, FORMATS[name].config | changes)


def with_tensor(name: str, part: str, change: Any) -> Format:
    def draw(rows: int, columns: int) -> Any:
        parts, values = FORMATS[name].draw(rows, columns)
        return parts | {part: change(parts.get(part))}, values

    return Format(draw, FORMATS[name].config, FORMATS[name].files)


@pytest.mark.parametrize(
    ("format", "cause"),
    [
        (changed("AWQ", version="gemv"), "version 'gemv'"),
        (changed("GPTQ", checkpoint_format="marlin"), "format 'marlin'"),
        (changed("W4A16", transform_config={"config_groups": {}}), "transform_config"),
        (changed("W4A16", sparsity_config={"format": "sparse-24-bitmask"}), "sparse-24-bitmask"),
        (changed("ModelOpt NVFP4", quant_algo="W4A8_AWQ"), "quant_algo 'W4A8_AWQ'"),
        (changed("GPTQ", quant_method="exl2"), "quant_method 'exl2'"),
        (with_tensor("GPTQ", "qweight", lambda it: it[: len(it) // 2]), "GPTQ of 2 bits"),
        (with_tensor("ModelOpt NVFP4", "pre_quant_scale", lambda _: torch.ones(1)), "pre_quant"),
        (with_tensor("FP8 by tensor", "weight", lambda it: it.to(torch.float8_e5m2)), "e5m2"),
        (with_tensor("FP8 by tensor", "weight", lambda it: it.float()), "without being compressed"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_refuses_a_variant_by_name(format: Format, cause: str, tmp_path: Path) -> None:
    with pytest.raises(tj.RefusedError, match=f"cannot load .*{cause}.*; load the model's"):
        load_ours(quantized(tmp_path, format)[0])


def test_advises_to_expand_fp8_that_it_refuses(tmp_path: Path) -> None:
    config = BLOCK_FP8.config | {"weight_block_size": [8, 8]}
    format = Format(partial(fp8, block=(8, 8), scale="weight_scale_inv"), config)
    folder, stock = quantized(tmp_path, format)
    with pytest.raises(tj.RefusedError, match=r"FineGrainedFP8Config\(dequantize=True\)"):
        load_ours(folder)
    expand = transformers.FineGrainedFP8Config(dequantize=True)
    actual = load_ours(folder, quantization_config=expand)(TOKENS).logits
    assert_close(actual, stock(TOKENS).logits)
