"""Tensors of torch_npu, on stand-ins for it and for CANN."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import tilejit as tj
from tilejit.torch import Op

ROOT = Path(__file__).parents[2]
STAND_IN = "tests/backends/ascend/card/stand_in"
GROUPED = """
    dynamic rows
    input x: i8[rows, 64]
    input sizes: i64[3]
    weight w: i8[3, 96, 64]
    output y = linear(x, w, groups=grouping(sizes))"""


def serve_one_op() -> None:
    import stand_in_npu as npu

    engine = tj.Engine("a2a3", fallback=False)
    tj.set_default_engine(engine)
    x = torch.randint(-128, 128, (7, 64), dtype=torch.int8)
    w = torch.randint(-128, 128, (3, 64, 96), dtype=torch.int8)

    def expected(*sizes: int) -> torch.Tensor:
        *parts, rest = x.int().split([*sizes, len(x) - sum(sizes)])
        products = [part @ matrix.int() for part, matrix in zip(parts, w, strict=True)]
        return torch.cat([*products, rest.new_zeros(len(rest), 96)])

    rows, sizes = npu.on_card(x), npu.on_card(torch.tensor([2, 0, 4]))
    as_vllm_holds = npu.on_card(w, npu.FRACTAL_NZ, transposed=True)
    for weight in as_vllm_holds, npu.on_card(w.mT, npu.FRACTAL_NZ):
        y = tj.Function(GROUPED)(rows, sizes, weight)
        assert y.device == rows.device
        assert torch.equal(npu.on_host(y), expected(2, 0, 4))

    npu.call("aclmdlRICaptureBegin", npu.stream, 0)
    y = Op(GROUPED)(rows, sizes, as_vllm_holds)
    graph = npu.made_by("aclmdlRICaptureEnd", npu.stream)
    for given in (1, 5, 1), (0, 0, 3), (1, 9, 1):
        npu.upload(sizes, torch.tensor(given))
        npu.call("aclmdlRIExecuteAsync", graph, npu.stream)
        got = npu.on_host(y)
        assert sum(given) > len(x) or torch.equal(got, expected(*given))
    with pytest.raises(tj.BadInputError, match="size 9 of group 1 takes the sum past 7 rows"):
        engine.wait()

    with pytest.raises(tj.BadInputError, match="the first input, which tells the stream"):
        tj.Function(GROUPED)(x, sizes, as_vllm_holds)
    for weight, cause in [
        (npu.on_card(w, format=3), "ACL format 3"),
        (npu.on_card(w.float(), npu.FRACTAL_NZ), "of 8 or 16 bits"),
    ]:
        with pytest.raises(tj.RefusedError, match=cause):
            tj.Function(GROUPED)(rows, sizes, weight)


def test_a_grouped_matmul_in_fractal_nz_is_captured_and_replayed(tmp_path: Path) -> None:
    links = {
        "bin/ccec": ROOT / "build/bin/stand_in_tool",
        "bin/ld.lld": ROOT / "build/bin/stand_in_tool",
        "lib64/libacl_rt.so": ROOT / "build" / STAND_IN / "libacl_rt.so",
        "include": ROOT / STAND_IN / "include",
    }
    for name, target in links.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(target)
    (tmp_path / "bin/version").write_text("1.0")
    settings = {name: it for name, it in os.environ.items() if name != "PTO_ISA_ROOT"}
    settings["ASCEND_HOME_PATH"] = str(tmp_path)
    # PyTorch's back end can be named only once in a process.
    done = subprocess.run([sys.executable, __file__], env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "stand-in runtime" not in done.stderr


if __name__ == "__main__":
    serve_one_op()
