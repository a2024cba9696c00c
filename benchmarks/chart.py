"""The expert layer on one thread, as a small SVG."""

from html import escape

from benchmarks.cases import HEADLINE_TOKENS, LAYER_CASE
from benchmarks.formats import is_gguf
from benchmarks.results import Results

WIDTH, HEIGHT = 800, 280
LEFT, TOP, BASE = 16, 70, 250
BAR, GAP = 20, 15
SHADES = dict(zip(HEADLINE_TOKENS, ("#a9cdec", "#62a3d8", "#2b74b8", "#12467a"), strict=True))


def _text(x: float, y: float, text: str, size: int = 12, anchor: str = "middle") -> str:
    place = f'x="{x:.0f}" y="{y:.0f}" font-size="{size}" text-anchor="{anchor}"'
    return f"<text {place}>{escape(text)}</text>"


def _box(x: float, y: float, width: float, height: float, fill: str) -> str:
    return f'<rect x="{x:.0f}" y="{y:.1f}" width="{width}" height="{height:.1f}" fill="{fill}"/>'


def draw(results: Results) -> str:
    groups: dict[str, dict[int, float]] = {}
    for cell in results.cells:
        is_charted = cell.case == LAYER_CASE.name and cell.threads == 1 and cell.tokens in SHADES
        if is_charted and cell.ratio:
            groups.setdefault(cell.format, {})[cell.tokens] = cell.ratio
    unit = (BASE - TOP) / max([1.0, *(max(ratios.values()) for ratios in groups.values())])

    title = "A Qwen3-30B-A3B expert layer: tilejit's speed over the fastest peer"
    parts = [_box(0, 0, WIDTH, HEIGHT, "#fff"), _text(LEFT, 24, title, 15, "start")]
    parts.append(_text(LEFT, 42, f"One thread; {results.machine}", 11, "start"))
    x: float = WIDTH - 250
    parts.append(_text(x - 8, 24, "Tokens", anchor="end"))
    for tokens, shade in SHADES.items():
        parts += [_box(x, 14, 12, 12, shade), _text(x + 16, 24, str(tokens), anchor="start")]
        x += 56

    labels = []
    x = LEFT + 24
    for format, ratios in groups.items():
        middle = x + len(ratios) * BAR / 2
        labels.append(_text(middle, BASE + 18, format.upper() if is_gguf(format) else format))
        for tokens, ratio in ratios.items():
            parts.append(_box(x, BASE - ratio * unit, BAR - 2, ratio * unit, SHADES[tokens]))
            # Above the line too, where a bar falls short of it.
            top = BASE - max(ratio, 1) * unit
            labels.append(_text(x + BAR / 2 - 1, top - 4, f"{ratio:.1f}", 11))
            x += BAR
        x += GAP
    level = BASE - unit
    parts.append(
        f'<path d="M{LEFT + 18} {level:.1f}H{WIDTH - 8}" stroke="#c2410c" stroke-dasharray="4 3"/>'
    )
    labels.append(_text(LEFT, level + 4, "1x", anchor="start"))
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" role="img"'
            ' font-family="Helvetica, Arial, sans-serif" fill="#1f2328">',
            f"<title>{escape(title)}</title>",
            *parts,
            *labels,
            "</svg>\n",
        ]
    )
