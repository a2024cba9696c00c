"""Each layer as tilejit's graph text."""

from benchmarks.cases import Op
from benchmarks.formats import is_gguf
from benchmarks.host import HAS_BF16_DOT
from benchmarks.layers import Layer


def _attention_text(layer: Layer) -> str:
    case = layer.case
    q, q_type = ("q_bf16", "bf16") if layer.format == "bf16" else ("q", "f32")
    return f"""\
dynamic queries, keys
input {q}: {q_type}[{case.heads}, queries, {case.hidden}]
input k: {layer.format}[{case.kv_heads}, keys, {case.hidden}]
input v: {layer.format}[{case.kv_heads}, keys, {case.hidden}]
output y = transpose(cast(attention({q}, k, v, causal=true), f32), [1, 0, 2])
"""


def graph_text(layer: Layer) -> str:
    case = layer.case
    if case.op == Op.ATTENTION:
        return _attention_text(layer)
    lines = ["dynamic tokens", f"input x: f32[tokens, {case.hidden}]"]
    for name, weight in layer.weights.items():
        lines.append(f"weight {name}: {weight.type}{list(weight.shape)}")

    # The processor's bf16 product needs both operands in bf16, for us as for the peers.
    narrows = layer.format == "bf16" and HAS_BF16_DOT

    def operand(x: str) -> str:
        return f"cast({x}, bf16)" if narrows else x

    def linear(x: str, w: str, *options: str) -> str:
        if f"{w}_bias" in layer.weights:
            options += (f"bias={w}_bias",)
        if is_gguf(layer.format):
            options += ("quantize_x=true",)
        return f"linear({', '.join((x, w, *options))})"

    if case.op == Op.SOFTMAX:
        lines.append("output y = softmax(x)")
    elif case.op == Op.RMS_NORM:
        lines.append(f"input residual: f32[tokens, {case.hidden}]")
        lines.append("output sum = x + residual")
        lines.append("output y = rms_norm(sum, gamma, eps=1e-6)")
    elif layer.format == "w8a8":
        lines.append("codes, scale = quantize(x)")
        matmul = linear("codes", "up", "x_scale=scale", "w_scale=up_scale")
        lines.append(f"output y = gelu_tanh({matmul})")
    elif case.op == Op.LINEAR:
        lines.append(f"output y = gelu_tanh({linear(operand('x'), 'up')})")
    else:
        lines.append(f"input ids: i32[tokens, {case.top_k}]")
        lines.append(f"input weights: f32[tokens, {case.top_k}]")
        lines.append(f"rows, groups = dispatch({operand('x')}, ids, experts={case.experts})")
        lines.append(f"g = {linear('rows', 'gate', 'groups=groups')}")
        lines.append(f"u = {linear('rows', 'up', 'groups=groups')}")
        if case.clamped:
            lines.append("g = minimum(g, 7)")
            lines.append("h = (clamp(u, -7, 7) + 1) * g * sigmoid(1.702 * g)")
        else:
            lines.append("h = silu(g) * u")
        lines.append(f"out = {linear(operand('h'), 'down', 'groups=groups')}")
        lines.append("output y = cast(combine(out, groups, weights), f32)")
    return "\n".join(lines) + "\n"
