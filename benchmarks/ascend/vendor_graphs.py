"""Graphs that compute what the vendor's ops do. Each takes a case's type and its arguments."""

from collections.abc import Callable, Mapping

Arguments = Mapping[str, str]


def _quantize(t: str, _: Arguments) -> list[str]:
    return [f"input x: {t}[m, n]", "q, scale = quantize(x)", "output q, scale"]


def _rms_norm(t: str, _: Arguments) -> list[str]:
    return [f"input x: {t}[m, n]", f"weight gamma: {t}[n]", "output y = rms_norm(x, gamma)"]


def _softmax(t: str, _: Arguments) -> list[str]:
    return [f"input x: {t}[m, n]", "output y = softmax(x)"]


def _swiglu(t: str, _: Arguments) -> list[str]:
    return [f"input x: {t}[m, 2*n]", "output y = silu(slice(x, 0, n)) * slice(x, n)"]


def _add_norm_quantize(t: str, _: Arguments) -> list[str]:
    return [
        f"input x: {t}[m, n]",
        f"input residual: {t}[m, n]",
        f"weight gamma: {t}[n]",
        "output total = x + residual",
        "q, scale = quantize(rms_norm(total, gamma))",
        "output q, scale",
    ]


def _swiglu_quantize(t: str, arguments: Arguments) -> list[str]:
    lines = [f"input x: {t}[m, 2*n]", "g = slice(x, 0, n)", "u = slice(x, n)"]
    if t == "i32":
        lines += [
            "weight w_scale: f32[2*n]",
            "input x_scale: f32[m, 1]",
            "g = g * slice(w_scale, 0, n) * x_scale",
            "u = u * slice(w_scale, n) * x_scale",
        ]
    lines.append("h = silu(g) * u")
    if "smooth" in arguments:
        lines += ["weight smooth: f32[n]", "h = h * smooth"]
    return [*lines, "q, scale = quantize(h)", "output q, scale"]


def _route(t: str, arguments: Arguments) -> list[str]:
    lines = [f"input x: {t}[m, n]", f"weights, ids = route(x, k={arguments['k']})"]
    if "finished" in arguments:
        lines += ["input finished: bool[m, 1]", "ids = where(finished, n, ids)"]
    return [*lines, "output weights, ids"]


def _finalize(t: str, arguments: Arguments) -> list[str]:
    """The op is given each slot's row, which combine cannot be, so this gathers the rows."""
    k = int(arguments["k"])
    lines = [f"input x: {t}[rows, n]", f"input places: i32[{k}, m]", "h = gather(x, places)"]
    if "experts" in arguments:
        lines += [f"weight bias: {t}[experts, n]", f"input ids: i32[{k}, m]"]
        lines.append("h = h + gather(bias, ids)")
    if "scales" in arguments:
        lines += [f"input scales: {arguments['scales']}[{k}, m, 1]", "h = h * scales"]
    skips = [f"skip{i}" for i in range(int(arguments["skips"]))]
    lines += [f"input {skip}: {t}[m, n]" for skip in skips]
    terms = [f"slice(h, {slot}, {slot + 1}, axis=0)" for slot in range(k)]
    return [*lines, f"output y = cast({' + '.join(skips + terms)}, {t})"]


def _w8a8(t: str, arguments: Arguments) -> list[str]:
    batch = "batch, " if "batch" in arguments else ""
    lines = [f"input x: i8[{batch}m, k]", f"weight w: i8[{batch}k, n]", "h = matmul(x, w)"]
    lines.append(f"weight scale: {arguments['scale']}[{arguments.get('scales', 'n')}]")
    bias = arguments.get("bias")
    if bias:
        lines.append(f"weight bias: {bias}[n]")
    lines.append("h = (h + bias) * scale" if bias == "i32" else "h = h * scale")
    if "x_scale" in arguments:
        lines += ["input x_scale: f32[m, 1]", "h = h * x_scale"]
    return [*lines, f"output y = cast({'h + bias' if bias and bias != 'i32' else 'h'}, {t})"]


def _bias(arguments: Arguments, shape: str) -> tuple[list[str], str]:
    """Its declaration, and the matmul's argument."""
    if "bias" not in arguments:
        return [], ""
    return [f"weight bias: {arguments['bias']}[{shape}]"], ", bias=bias"


def _w8a16(t: str, arguments: Arguments) -> list[str]:
    lines, bias = _bias(arguments, "n")
    lines += [f"input x: {t}[m, k]", "weight w: i8[k, n]", f"weight scale: {t}[n]"]
    if "offset" in arguments:
        lines += [f"weight offset: {t}[n]", "w = w + offset"]
    return [*lines, f"output y = cast(matmul(x, w, w_scale=scale{bias}), {t})"]


def _experts(arguments: Arguments) -> int:
    return len(arguments["groups"].split("/"))


def _grouped(t: str, arguments: Arguments) -> list[str]:
    experts, op = _experts(arguments), arguments["op"]
    lines, bias = _bias(arguments, f"{experts}, n")
    return [
        *lines,
        f"input x: {t}[m, k]",
        f"input sizes: i32[{experts}]",
        f"weight w: {t}[{experts}, {'n, k' if op == 'linear' else 'k, n'}]",
        f"output y = cast({op}(x, w, groups=grouping(sizes){bias}), {t})",
    ]


def _grouped_swiglu_quantize(_: str, arguments: Arguments) -> list[str]:
    experts = _experts(arguments)

    def half(start: str, stop: str) -> str:
        w, scale = (f"slice({name}, {start}, {stop})" for name in ("w", "w_scale"))
        return f"matmul(x, {w}, groups=groups, x_scale=x_scale, w_scale={scale})"

    return [
        "input x: i8[m, k]",
        "input x_scale: f32[m, 1]",
        f"input sizes: i32[{experts}]",
        f"weight w: i8[{experts}, k, 2*n]",
        f"weight w_scale: f32[{experts}, 2*n]",
        "groups = grouping(sizes)",
        f"q, scale = quantize(silu({half('0', 'n')}) * {half('n', '2*n')})",
        "output q, scale",
    ]


GRAPHS: dict[str, Callable[[str, Arguments], list[str]]] = {
    "dynamic_quant": _quantize,
    "rms_norm": _rms_norm,
    "softmax": _softmax,
    "swi_glu": _swiglu,
    "add_rms_norm_dynamic_quant": _add_norm_quantize,
    "dequant_swiglu_quant": _swiglu_quantize,
    "moe_gating_top_k_softmax": _route,
    "moe_finalize_routing": _finalize,
    "quant_matmul": _w8a8,
    "weight_quant_batch_matmul": _w8a16,
    "grouped_matmul": _grouped,
    "grouped_matmul_swiglu_quant": _grouped_swiglu_quantize,
}
