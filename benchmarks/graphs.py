"""Each layer as tilejit's graph text."""

from benchmarks.cases import Op
from benchmarks.formats import is_gguf
from benchmarks.host import HAS_BF16_DOT
from benchmarks.layers import Layer
from benchmarks.scaled_formats import SCALED_FORMATS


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
    scaled = SCALED_FORMATS.get(layer.format)
    # Such checkpoints' activations are bf16 on any processor.
    narrows = scaled or (layer.format == "bf16" and HAS_BF16_DOT)

    def operand(x: str) -> str:
        return f"cast({x}, bf16)" if narrows else x

    def linear(x: str, w: str, *options: str) -> str:
        if f"{w}_bias" in layer.weights:
            options += (f"bias={w}_bias",)
        if is_gguf(layer.format) or (scaled and scaled.activations == "int8 groups"):
            options += ("quantize_x=true",)
        if scaled:
            options += ("x_block=128",) if scaled.activations == "int8 groups" else ()
            options += (f"w_scale={w}_scale",)
            options += (f"block={list(scaled.block)}",) if scaled.block else ()
            options += (f"w_zero={w}_zero",) if scaled.has_zeros else ()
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
        by_row = scaled and scaled.activations == "int8 rows"
        options = ["groups=groups", *(["x_scale=scale"] if by_row else [])]
        if by_row:
            lines.append("codes, scale = quantize(x)")
            lines.append(f"rows, scale, groups = dispatch(codes, ids, {case.experts}, scale)")
        else:
            lines.append(f"rows, groups = dispatch({operand('x')}, ids, experts={case.experts})")
        lines.append(f"g = {linear('rows', 'gate', *options)}")
        lines.append(f"u = {linear('rows', 'up', *options)}")
        if case.clamped:
            lines.append("g = minimum(g, 7)")
            lines.append("h = (clamp(u, -7, 7) + 1) * g * sigmoid(1.702 * g)")
        else:
            lines.append("h = silu(g) * u")
        lines.append("h, scale = quantize(h)" if by_row else f"h = {operand('h')}")
        lines.append(f"out = {linear('h', 'down', *options)}")
        lines.append("output y = cast(combine(out, groups, weights), f32)")
    return "\n".join(lines) + "\n"
