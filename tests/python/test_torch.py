import os
import subprocess
import sys
from typing import Any

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

import tilejit as tj
from tilejit.torch import Op

LAYER = """
dynamic tokens
input  x:      f32[tokens, hidden]
weight router: f32[4, hidden]
weight w:      f32[4, hidden, hidden]
weights, ids = route(linear(x, router), k=2)
rows, groups = dispatch(x, ids, experts=4)
output y = combine(relu(linear(rows, w, groups=groups)), groups, weights)
output rows
"""


def layer_inputs(tokens: int) -> list[torch.Tensor]:
    torch.manual_seed(tokens)
    return [torch.randn(tokens, 16), torch.randn(4, 16), torch.randn(4, 16, 16)]


def layer_in_torch(x: torch.Tensor, router: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    weights, ids = (x @ router.T).softmax(-1).topk(2)
    return (torch.einsum("th,tknh->tkn", x, w[ids]).relu() * weights[..., None]).sum(1)


def test_a_function_takes_and_gives_tensors() -> None:
    x, router, w = layer_inputs(9)
    y, _ = tj.Function(LAYER)(x, torch.nn.Parameter(router), list(w))
    torch.testing.assert_close(y, layer_in_torch(x, router, w))
    negate = tj.Function("input x: bf16[4, 4]\noutput y = -x")
    square = torch.randn(4, 4).bfloat16()
    assert torch.equal(negate(square.T), -square.T)
    with pytest.raises(tj.BadInputError, match="overlap"):  # So neither was copied.
        negate(square.T, out=square)
    with pytest.raises(tj.RefusedError, match="'x' is on meta"):
        negate(square.to("meta"))


@pytest.mark.parametrize(
    ("graph", "inputs"),
    [
        (LAYER, layer_inputs(7)),
        (LAYER, layer_inputs(0)),
        # These need the value of a static dimension, and of a dynamic one.
        ("dynamic t\ninput x: f32[t, n]\noutput y = slice(x, step=2)", [torch.randn(3, 5)]),
        ("dynamic t\ninput x: f32[t, 3]\noutput y = reshape(x, [-1, 2])", [torch.randn(4, 3)]),
        (
            "input x: f32[t, 64]\nweight w: q4_0[n, 64]\noutput y = linear(x, w)",
            [torch.randn(3, 64), torch.randint(60, (5, 36), dtype=torch.uint8)],
        ),
    ],
    ids=["layer", "no tokens", "step", "reshape", "quantized"],
)
def test_passes_opcheck(graph: str, inputs: list[torch.Tensor]) -> None:
    results = torch.library.opcheck(torch.ops.tilejit.run, (graph, inputs))
    assert list(results.values()) == ["SUCCESS"] * 4


def test_compiles_once_for_every_token_count() -> None:
    op, counter = Op(LAYER), CompileCounterWithBackend("inductor")
    compiled = torch.compile(lambda *inputs: op(*inputs), fullgraph=True, backend=counter)
    before = tj.stats()["calls"]
    for tokens in (5, 2, 33, 200):
        inputs = layer_inputs(tokens)
        torch._dynamo.mark_dynamic(inputs[0], 0)
        y, rows = compiled(*inputs)
        torch.testing.assert_close(y, layer_in_torch(*inputs))
        assert rows.shape == (2 * tokens, 16)
    assert counter.frame_count == 1
    assert tj.stats()["calls"] - before == 4


def test_exports_with_a_token_count_that_depends_on_data() -> None:
    class Masked(torch.nn.Module):  # type: ignore[misc]
        op = Op(LAYER)

        def forward(self, x: torch.Tensor, *weights: torch.Tensor) -> Any:
            return self.op(x[x[:, 0] > 0], *weights)[0]

    exported = torch.export.export(Masked(), tuple(layer_inputs(20))).module()
    x, router, w = (-tensor for tensor in layer_inputs(20))
    torch.testing.assert_close(exported(x, router, w), layer_in_torch(x[x[:, 0] > 0], router, w))


@pytest.mark.parametrize("compiled", [False, True])
def test_runs_forward_with_gradients_on_but_refuses_backward(compiled: bool) -> None:
    op = torch.compile(Op(LAYER), backend="aot_eager", fullgraph=True, disable=not compiled)
    x, router, w = layer_inputs(6)
    y, _ = op(x, router, w.requires_grad_())
    torch.testing.assert_close(y, layer_in_torch(x, router, w))
    with pytest.raises(tj.RefusedError, match="inference only"):
        y.sum().backward()


def test_shows_in_the_profiler() -> None:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        Op(LAYER)(*layer_inputs(3))
    assert "tilejit::run" in [event.name for event in profile.events()]


ON_THREE_THREADS = r"""
import pathlib, torch, tilejit.torch

def nanoseconds_by_thread():
    tasks = pathlib.Path("/proc/self/task").iterdir()
    return {task: int((task / "schedstat").read_text().split()[0]) for task in tasks}

torch.set_num_threads(3)
x = torch.randn(1024, 1024).exp()
pytorchs = nanoseconds_by_thread().keys()
op = tilejit.torch.Op("input x: f32[n, n]\noutput y = linear(x, x)")
op(x)
before = nanoseconds_by_thread()
for _ in range(10):
    op(x)
after = nanoseconds_by_thread()
assert after.keys() == pytorchs, "a thread was started"
spent = sorted(after[task] - before[task] for task in after)
assert spent[-3] > spent[-1] / 50, f"PyTorch's threads did not share the work: {spent}"
"""


def test_runs_on_pytorchs_threads_and_starts_none() -> None:
    sleeping = os.environ | {"OMP_WAIT_POLICY": "passive"}  # So that an idle thread takes no time.
    subprocess.run([sys.executable, "-c", ON_THREE_THREADS], env=sleeping, check=True)


IN_TROUBLE = r"""
import os, resource, signal, sys, numpy, torch

torch.set_num_threads(2)
x = torch.from_numpy(numpy.ones((300, 300), "f4"))

def call():
    import tilejit

    y = tilejit.Function("input x: f32[n, n]\noutput y = linear(x, x)")(x)
    assert (y.numpy() == 300).all()

def fork():
    if os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    signal.alarm(30)
"""


@pytest.mark.parametrize(
    "story",
    [
        "call(); fork()",
        "x.exp(); fork()",  # So tilejit is first imported in the child.
        # The limit does not bind root, and another user may be unable to read the modules.
        "import tilejit._tensors; tilejit.set_default_engine(tilejit.Engine(disk_cache=False));"
        "os.getuid() or os.setuid(65534); resource.setrlimit(resource.RLIMIT_NPROC, (0, 0))",
    ],
    ids=["our team", "their team", "no thread may start"],
)
def test_runs_where_openmp_cannot(story: str) -> None:
    subprocess.run([sys.executable, "-c", f"{IN_TROUBLE}\n{story}\ncall()"], check=True)
