"""The results as Markdown."""

import itertools
from collections.abc import Iterable

from benchmarks.cases import ATTENTION_CASES, FORMATS_CASE
from benchmarks.results import BASELINE_NAMES, Cell, Results, Timing

WIDTHS = {"Case": 12, "Format": 7, "Tokens": 6, "Threads": 7, "tilejit ms": 10, "Ratio": 6}
WIDTHS |= {"Unpacked": 8, "Roofline": 8, "Scaling": 7, "Fallback": 8}
WIDTHS |= {"Peers' ms, the best first": 0}
LEGEND = """\
- Ratio: the best peer's time over tilejit's.
- Roofline: the least time that the probes allow, over tilejit's.
- Scaling: tilejit's time on one thread, over this one.
- Fallback: the fallback's time over tilejit's.
- † marks a peer that is inexact: it saturates, or cuts the activations to 7 bits.
- * marks a ratio for which tilejit's weights are packed; Unpacked is the ratio without that.
- A peer's weights are packed if it says packed, repacked or FBGEMM."""
# Attention meets its target with either this ratio to the best peer, or this share of a limit.
PROMPT_TARGET = (1.3, "multiply_ms", 0.75)
STEP_TARGET = (1.5, "memory_ms", 0.85)


def _line(texts: Iterable[object]) -> str:
    return f"| {' | '.join(map(str, texts))} |"


def _header(titles: list[str]) -> str:
    return f"{_line(titles)}\n|{'---|' * len(titles)}"


HEADER = _header([title.ljust(width) for title, width in WIDTHS.items()])


def milliseconds(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}"


def _name(timing: Timing) -> str:
    return timing.name + "†" * timing.inexact


def _over_ours(cell: Cell, ms: float | None, form: str = "{:.2f}x") -> str:
    return form.format(ms / cell.ours.best_ms) if ms and cell.ours else "-"


def _ratio(cell: Cell) -> str:
    return f"{cell.ratio:.2f}x{'*' * cell.ours.packed}" if cell.ratio and cell.ours else "-"


def _ratio_of(cell: Cell, name: str) -> str:
    ratio = cell.ratio_of(name)
    return f"{ratio:.2f}x" if ratio else "-"


def _roofline(cell: Cell) -> str:
    return _over_ours(cell, cell.limits.get("floor_ms"), "{:.0%}")


def row(cell: Cell, cells: list[Cell]) -> str:
    where = (cell.case, cell.format, cell.tokens)
    serial = (c.ours for c in cells if (c.case, c.format, c.tokens, c.threads) == (*where, 1))
    alone = next(serial, None) if cell.threads > 1 else None
    fallback = cell.timing("fallback")
    texts = (
        *where,
        cell.threads,
        milliseconds(cell.ours.best_ms) if cell.ours else "-",
        _ratio(cell),
        _ratio_of(cell, "tilejit"),
        _roofline(cell),
        _over_ours(cell, alone.best_ms if alone else None),
        _over_ours(cell, fallback.best_ms if fallback else None),
        ", ".join(f"{_name(peer)} {milliseconds(peer.best_ms)}" for peer in cell.peers),
    )
    return _line(str(text).ljust(width) for text, width in zip(texts, WIDTHS.values(), strict=True))


def _grid(cells: list[Cell], threads: int) -> str:
    """One line for each layer, and one column for each number of tokens."""
    chosen = [cell for cell in cells if cell.threads == threads]
    tokens = sorted({cell.tokens for cell in chosen})
    layers: dict[str, dict[int, str]] = {}
    for cell in chosen:
        peer = f" {_name(cell.peers[0])}" if cell.peers else ""
        text = f"{_ratio(cell)}{peer} ({_roofline(cell)})"
        layers.setdefault(f"{cell.case}, {cell.format}", {})[cell.tokens] = text
    lines = [_line([layer, *(texts.get(n, "") for n in tokens)]) for layer, texts in layers.items()]
    title = f"On {threads} thread{'s' * (threads > 1)}: the ratio, the best peer, and (roofline)."
    return "\n".join([title, "", _header(["Tokens", *map(str, tokens)]), *lines])


def _formats_grid(cells: list[Cell]) -> str:
    """One line for each type and number of threads, and three columns for each of tokens."""
    tokens = sorted({cell.tokens for cell in cells})
    layers: dict[tuple[str, int], dict[int, list[str]]] = {}
    for cell in cells:
        peer = cell.peers[0] if cell.peers else None
        texts = [f"{milliseconds(peer.best_ms)} {peer.name}" if peer else "-"]
        texts += [_ratio_of(cell, name) for name in ("tilejit", "tilejit packed")]
        layers.setdefault((cell.format, cell.threads), {})[cell.tokens] = texts
    titles = [title for n in tokens for title in (f"Peer's ms at {n}", "Unpacked", "Packed")]
    lines = [
        _line([*layer, *(text for n in tokens for text in texts.get(n, [""] * 3))])
        for layer, texts in layers.items()
    ]
    title = "The GGUF types: the best peer's time at so many tokens, and that time over tilejit's."
    return "\n".join([title, "", _header(["Type", "Threads", *titles]), *lines])


def _over_baseline(cell: Cell, name: str) -> str:
    """A baseline that cannot pack these weights is compared as it is."""
    ours = cell.timing(name)
    theirs = cell.timing(BASELINE_NAMES[name]) or cell.timing("baseline")
    if not ours or not theirs:
        return "-"
    return f"{ours.best_ms / theirs.best_ms:.3f} ({ours.median_ms / theirs.median_ms:.3f})"


def _baseline_table(cells: list[Cell]) -> str:
    lines = [
        _line(
            [c.case, c.format, c.tokens, c.threads, *(_over_baseline(c, n) for n in BASELINE_NAMES)]
        )
        for c in cells
    ]
    title = "tilejit's best time over the baseline's, and (the medians'). Above 1 is slower."
    header = _header(["Case", "Format", "Tokens", "Threads", "Unpacked", "Packed"])
    return "\n".join([title, "", header, *lines])


def _attention_table(cells: list[Cell]) -> str:
    prompts = {case.name for case in ATTENTION_CASES if case.is_prompt}
    lines, met = [], 0
    for cell in cells:
        ratio, limit, share = PROMPT_TARGET if cell.case in prompts else STEP_TARGET
        is_met = cell.ours is not None and (
            (cell.ratio or 0) >= ratio or cell.limits.get(limit, 0) >= share * cell.ours.best_ms
        )
        met += is_met
        texts = (
            *(cell.case, cell.format, cell.tokens, cell.threads),
            milliseconds(cell.ours.best_ms) if cell.ours else "-",
            _ratio(cell),
            cell.peers[0].name if cell.peers else "-",
            *(
                _over_ours(cell, cell.limits.get(it), "{:.0%}")
                for it in ("multiply_ms", "memory_ms")
            ),
            "met" if is_met else "MISSED",
        )
        lines.append(_line(texts))
    title = (
        f"Attention meets its target in {met} of {len(cells)} cells. For a prompt that is "
        f"{PROMPT_TARGET[0]}x or {PROMPT_TARGET[2]:.0%} of the multiply peak, and for a step "
        f"{STEP_TARGET[0]}x or {STEP_TARGET[2]:.0%} of the memory's speed."
    )
    titles = ["Case", "Cache", "Keys", "Threads", "tilejit ms", "Ratio", "Best peer"]
    return "\n".join([title, "", _header([*titles, "Of peak", "Of memory", "Target"]), *lines])


def _growth(cells: list[Cell]) -> list[str]:
    """The steepest rise of the cost per token, between neighbouring sizes of one layer."""
    rises: dict[str, list[tuple[float, str]]] = {"Time": [], "Workspace": []}
    for small, large in itertools.pairwise(cell for cell in cells if cell.threads == 1):
        if (small.case, small.format) != (large.case, large.format):
            continue
        where = f"{small.case} {small.format}, {small.tokens} to {large.tokens} tokens"
        scale = small.tokens / large.tokens
        if small.ours and large.ours and "peak_gops" in small.limits:
            rises["Time"].append((scale * large.ours.best_ms / small.ours.best_ms, where))
        if small.workspace_bytes:
            rises["Workspace"].append(
                (scale * large.workspace_bytes / small.workspace_bytes, where)
            )
    return [
        "{} per token of a matmul changes by at most {:.2f}x ({}).".format(what, *max(found))
        for what, found in rises.items()
        if found
    ]


def _limits(cells: list[Cell]) -> list[str]:
    serial = [cell for cell in cells if cell.threads == 1 and "peak_gops" in cell.limits]
    if not serial:
        return []
    peaks: dict[str, float] = {}
    for cell in serial:
        peaks[cell.format] = max(cell.limits["peak_gops"], peaks.get(cell.format, 0))
    memory = max(cell.limits["memory_gbs"] for cell in serial)
    listed = ", ".join(f"{format} {peak:.0f}" for format, peak in peaks.items())
    return [f"One thread reads memory at {memory:.1f} GB/s; its peaks in Gop/s: {listed}."] + [
        f"Linear + bias + GELU in f32 on 512 tokens reaches {_roofline(cell)} of the FMA peak."
        for cell in serial
        if (cell.case, cell.format, cell.tokens) == ("linear", "f32", 512)
    ]


def _footprint(results: Results) -> list[str]:
    lines = []
    for state in ("cold", "warm") if results.startup else ():
        ours = results.startup[f"tilejit_{state}_ms"]
        line = f"Compiling and loading the qwen3 layer, {state}: {milliseconds(ours)} ms"
        if theirs := results.startup.get(f"torch_{state}_ms"):
            line += f", 1/{theirs / ours:.0f} of torch.compile's {milliseconds(theirs)} ms"
        if theirs := results.startup.get(f"baseline_{state}_ms"):
            line += f", {ours / theirs:.2f} times the baseline's {milliseconds(theirs)} ms"
        lines.append(line + ".")
    if results.memory:
        peak, weights = results.memory["peak_bytes"], results.memory["weight_bytes"]
        lines.append(
            f"Peak memory of a process that compiles and runs the qwen3 layer on 512 tokens: "
            f"{peak / 1e6:.0f} MB, the weights' {weights / 1e6:.0f} MB + {peak / weights - 1:.1%}."
        )
    for name, (ours, theirs) in results.calls.items():
        lines.append(f"A warm call of {name}: {ours:.0f} ns, and {theirs:.0f} ns in oneDNN.")
    for name, (seconds, megabytes) in results.growth.items():
        lines.append(f"Compiling qwen3 layers, {name}: {seconds:.2f} s, {megabytes:.0f} MB.")
    for tokens, size in results.attention_workspace.items():
        lines.append(f"Attention's workspace for a prompt of {tokens} tokens: {size:,} bytes.")
    return lines


def summary(results: Results) -> str:
    cells = results.cells
    versions = "; ".join(f"{name} {version}" for name, version in results.versions.items())
    attention = [cell for cell in cells if cell.case in (case.name for case in ATTENTION_CASES)]
    others = [cell for cell in cells if cell not in attention]
    facts = [*_limits(others or attention), *_growth(others), *_footprint(results)]
    facts += [f"{results.machine}. {versions}.", *(f"FAILED: {f}" for f in results.failures)]
    layers = [cell for cell in others if cell.case != FORMATS_CASE.name]
    grids = [_grid(layers, threads) for threads in sorted({cell.threads for cell in layers})]
    if formats := [cell for cell in cells if cell.case == FORMATS_CASE.name]:
        grids.append(_formats_grid(formats))
    if attention:
        grids.append(_attention_table(attention))
    if compared := [cell for cell in cells if cell.timing("baseline")]:
        grids.append(_baseline_table(compared))
    legend = [LEGEND] if cells else []
    return "\n\n".join([*legend, *grids, "\n".join(f"- {fact}" for fact in facts)])
