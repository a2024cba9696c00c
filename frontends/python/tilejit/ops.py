"""The ops of graph text, under the same names."""

from .graph import Operand, Shape, Size, Value, apply

# ruff: noqa: E501, RUF022
# fmt: off
# Generated: the ops, by ./dev generate.

__all__ = [
    "add",
    "sub",
    "mul",
    "div",
    "neg",
    "less",
    "less_equal",
    "greater",
    "greater_equal",
    "equal",
    "not_equal",
    "maximum",
    "minimum",
    "clamp",
    "where",
    "cast",
    "abs",
    "sqrt",
    "rsqrt",
    "round",
    "exp",
    "log",
    "tanh",
    "erf",
    "sin",
    "cos",
    "floor",
    "relu",
    "sigmoid",
    "silu",
    "softplus",
    "gelu",
    "gelu_tanh",
    "row_sum",
    "row_mean",
    "row_max",
    "row_min",
    "row_argmax",
    "cumsum",
    "softmax",
    "log_softmax",
    "rms_norm",
    "layer_norm",
    "topk",
    "sort",
    "quantize",
    "linear",
    "matmul",
    "attention",
    "route",
    "dispatch",
    "grouping",
    "combine",
    "group_sizes",
    "allreduce",
    "reshape",
    "transpose",
    "slice",
    "gather",
    "take_along",
    "scatter",
    "concat",
    "arange",
    "rope",
]


def add(a: Operand, b: Operand) -> Value:
    """Sum. On bools, or."""
    return apply("add", a, b)[0]


def sub(a: Operand, b: Operand) -> Value:
    """Difference."""
    return apply("sub", a, b)[0]


def mul(a: Operand, b: Operand) -> Value:
    """Product. On bools, and."""
    return apply("mul", a, b)[0]


def div(a: Operand, b: Operand) -> Value:
    """Quotient. Integer tensors truncate toward zero: x / 0 is 0, and the lowest value / -1
    wraps. Two plain numbers divide as floats."""
    return apply("div", a, b)[0]


def neg(x: Operand) -> Value:
    """Negation."""
    return apply("neg", x)[0]


def less(a: Operand, b: Operand) -> Value:
    """Gives bool."""
    return apply("less", a, b)[0]


def less_equal(a: Operand, b: Operand) -> Value:
    """Gives bool."""
    return apply("less_equal", a, b)[0]


def greater(a: Operand, b: Operand) -> Value:
    """Gives bool."""
    return apply("greater", a, b)[0]


def greater_equal(a: Operand, b: Operand) -> Value:
    """Gives bool."""
    return apply("greater_equal", a, b)[0]


def equal(a: Operand, b: Operand) -> Value:
    """Gives bool."""
    return apply("equal", a, b)[0]


def not_equal(a: Operand, b: Operand) -> Value:
    """Gives bool; the only comparison that is true of NaN."""
    return apply("not_equal", a, b)[0]


def maximum(a: Operand, b: Operand) -> Value:
    """The larger. NaN propagates."""
    return apply("maximum", a, b)[0]


def minimum(a: Operand, b: Operand) -> Value:
    """The smaller. NaN propagates."""
    return apply("minimum", a, b)[0]


def clamp(x: Operand, lo: Operand, hi: Operand) -> Value:
    """`minimum(maximum(x, lo), hi)`."""
    return apply("clamp", x, lo, hi)[0]


def where(c: Operand, a: Operand, b: Operand) -> Value:
    """`a` where the bool `c` is true, else `b`."""
    return apply("where", c, a, b)[0]


def cast(x: Operand, dtype: str) -> Value:
    """To a float: rounds to nearest even. Float to integer: truncates and saturates, and NaN
    gives 0. Integer to integer: wraps. To bool: `x != 0`. A [quantized](formats.md) `x` is
    decoded first."""
    return apply("cast", x, dtype)[0]


def abs(x: Operand) -> Value:
    """Magnitude. The lowest integer wraps."""
    return apply("abs", x)[0]


def sqrt(x: Operand) -> Value:
    """Square root."""
    return apply("sqrt", x)[0]


def rsqrt(x: Operand) -> Value:
    """`1 / sqrt(x)`."""
    return apply("rsqrt", x)[0]


def round(x: Operand) -> Value:
    """The nearest whole number, ties to even."""
    return apply("round", x)[0]


def exp(x: Operand) -> Value:
    """e to the power x."""
    return apply("exp", x)[0]


def log(x: Operand) -> Value:
    """Natural logarithm."""
    return apply("log", x)[0]


def tanh(x: Operand) -> Value:
    """Hyperbolic tangent."""
    return apply("tanh", x)[0]


def erf(x: Operand) -> Value:
    """The error function."""
    return apply("erf", x)[0]


def sin(x: Operand) -> Value:
    """Sine, of an angle in radians of any size."""
    return apply("sin", x)[0]


def cos(x: Operand) -> Value:
    """Cosine, likewise."""
    return apply("cos", x)[0]


def floor(x: Operand) -> Value:
    """The greatest whole number that is not above x."""
    return apply("floor", x)[0]


def relu(x: Operand) -> Value:
    """`maximum(x, 0)`."""
    return apply("relu", x)[0]


def sigmoid(x: Operand) -> Value:
    """`1 / (1 + exp(-x))`."""
    return apply("sigmoid", x)[0]


def silu(x: Operand) -> Value:
    """`x * sigmoid(x)`."""
    return apply("silu", x)[0]


def softplus(x: Operand) -> Value:
    """`log(1 + exp(x))`, without overflow."""
    return apply("softplus", x)[0]


def gelu(x: Operand) -> Value:
    """`x / 2 * (1 + erf(x / sqrt(2)))`."""
    return apply("gelu", x)[0]


def gelu_tanh(x: Operand) -> Value:
    """GELU by its tanh approximation."""
    return apply("gelu_tanh", x)[0]


def row_sum(x: Operand) -> Value:
    """The axis stays, with size 1. Bool, i8 and i16 give i32."""
    return apply("row_sum", x)[0]


def row_mean(x: Operand) -> Value:
    """Likewise. Integers give f32; an empty row gives NaN."""
    return apply("row_mean", x)[0]


def row_max(x: Operand) -> Value:
    """Likewise. NaN propagates; an empty row gives the type's lowest value."""
    return apply("row_max", x)[0]


def row_min(x: Operand) -> Value:
    """Likewise, with the type's highest value."""
    return apply("row_min", x)[0]


def row_argmax(x: Operand) -> Value:
    """The ids of `topk(x, k=1)`."""
    return apply("row_argmax", x)[0]


def cumsum(x: Operand) -> Value:
    """The running sums, with the type of `row_sum`."""
    return apply("cumsum", x)[0]


def softmax(x: Operand) -> Value:
    """A row of only -inf gives NaN."""
    return apply("softmax", x)[0]


def log_softmax(x: Operand) -> Value:
    """`log(softmax(x))`, without underflow."""
    return apply("log_softmax", x)[0]


def rms_norm(x: Operand, gamma: Operand | None = None, eps: float = 1e-06) -> Value:
    """`x * rsqrt(row_mean(x * x) + eps) * gamma`."""
    return apply("rms_norm", x, gamma, eps)[0]


def layer_norm(x: Operand, gamma: Operand | None = None, beta: Operand | None = None, eps: float = 1e-05) -> Value:
    """`rms_norm(x - row_mean(x), gamma, eps) + beta`."""
    return apply("layer_norm", x, gamma, beta, eps)[0]


def topk(x: Operand, k: Size) -> tuple[Value, ...]:
    """The k largest, best first, with distinct i32 ids. NaN beats every number, and ties go to
    the lowest id. Gives values, ids."""
    return tuple(apply("topk", x, k, results=2))


def sort(x: Operand, descending: bool = False) -> tuple[Value, ...]:
    """A stable sort, with the i32 position that each value had. NaN is the largest, and the two
    zeros are equal. Gives values, ids."""
    return tuple(apply("sort", x, descending, results=2))


def quantize(x: Operand) -> tuple[Value, ...]:
    """Symmetric i8 per row: the f32 `scale` is `row_max(abs(x)) / 127`, and `q` is `round(x /
    scale)`. A zero row gives zeros. Gives q, scale."""
    return tuple(apply("quantize", x, results=2))


def linear(x: Operand, w: Operand, bias: Operand | None = None, groups: Value | None = None, x_scale: Operand | None = None, w_scale: Operand | None = None, block: Shape | None = None, quantize_x: bool = False, mx: bool = False, w_zero: Operand | None = None, tensor_scale: Operand | None = None, x_block: Size | None = None) -> Value:
    """`x` [.., K] times `w` [N, K], as checkpoints store it, plus `bias` [N]. If `w` has leading
    axes, they and those of `x` [.., M, K] are batch axes, and broadcast as in NumPy. With
    `groups`, `w` is [E, N, K], `bias` is [E, N], and rows of empty slots are 0. Two i8 operands
    give i32. With `x_scale` (per row) or `w_scale` (per column, shaped like `bias`) the result
    is f32: `sum * x_scale * w_scale + bias`. `tensor_scale`, which is [1] or [E], is one more
    such factor. For a `w` of a [quantized type](formats.md), see there for `block`, `w_zero`,
    `quantize_x`, `x_block` and `mx`."""
    return apply("linear", x, w, bias, groups, x_scale, w_scale, block, quantize_x, mx, w_zero, tensor_scale, x_block)[0]


def matmul(a: Operand, b: Operand, bias: Operand | None = None, groups: Value | None = None, x_scale: Operand | None = None, w_scale: Operand | None = None) -> Value:
    """`linear`, with `b` stored as [.., K, N] or [E, K, N]."""
    return apply("matmul", a, b, bias, groups, x_scale, w_scale)[0]


def attention(q: Operand, k: Operand, v: Operand, mask: Operand | None = None, scale: float | None = None, causal: bool = False, window: Size | None = None, softcap: float | None = None, sinks: Operand | None = None) -> Value:
    """`softmax(q k^T * scale) v`, in the type of `q` [.., heads, queries, dim]. `k` and `v` are
    [.., kv_heads, keys, dim]. See [attention](attention.md) for masks, caches and score rules of
    your own."""
    return apply("attention", q, k, v, mask, scale, causal, window, softcap, sinks)[0]


def route(logits: Operand, k: Size, score: str = "softmax", renormalize: bool = False, bias: Operand | None = None, expert_groups: Size = 1, top_groups: Size = 1, group_top: Size = 1, scale: float = 1.0) -> tuple[Value, ...]:
    """Scores the logits (`softmax`, `sigmoid` or `sqrt_softplus`) and chooses the k best by
    score + `bias`, as `topk` does. With `expert_groups`, it chooses only from the `top_groups`
    groups whose `group_top` best add up highest. The weights are the scores without bias,
    divided by their sum if `renormalize` (a sigmoid or softplus sum has 1e-20 added), times
    `scale`. Gives weights, ids."""
    return tuple(apply("route", logits, k, score, renormalize, bias, expert_groups, top_groups, group_top, scale, results=2))


def dispatch(x: Operand, ids: Operand, experts: Size, scale: Operand | None = None, map: Operand | None = None) -> tuple[Value, ...]:
    """Copies each row of `x` [.., H] once per slot of `ids` [.., k], stably sorted by expert,
    and a per-row `scale` alongside. An id of -1 or `experts` is an empty slot, whose row comes
    last and is 0. Any other id out of range is an error. With `map`, the experts are
    [sharded](ranks.md): the rows are those that all ranks have for this one, and matmuls leave
    those of empty slots unspecified. Gives rows, scale, groups."""
    return tuple(apply("dispatch", x, ids, experts, scale, map, results=2 + (scale is not None)))


def grouping(sizes: Operand) -> Value:
    """The groups of rows that the caller has sorted by expert, for a matmul. `sizes` [E] holds
    each expert's number of rows, as integers. Rows past their sum give 0. A negative size is an
    error, and so is a sum above the matmul's rows."""
    return apply("grouping", sizes)[0]


def combine(rows: Operand, groups: Value, weights: Operand | None = None) -> Value:
    """For each token, adds its slots' rows times their weights, in slot order. Empty slots are
    skipped."""
    return apply("combine", rows, groups, weights)[0]


def group_sizes(groups: Value) -> Value:
    """The rows of each expert, as i32."""
    return apply("group_sizes", groups)[0]


def allreduce(x: Operand) -> Value:
    """The sum of every [rank](ranks.md)'s `x`, with the same bits on each. Floats travel and add
    up in f32."""
    return apply("allreduce", x)[0]


def reshape(x: Operand, shape: Shape) -> Value:
    """The same elements in row-major order. One size may be -1."""
    return apply("reshape", x, shape)[0]


def transpose(x: Operand, axes: Shape | None = None) -> Value:
    """Reorders the axes; by default, swaps the last two."""
    return apply("transpose", x, axes)[0]


def slice(x: Operand, start: Size = 0, stop: Size | None = None, step: Size = 1, axis: Size = -1) -> Value:
    """`x[start:stop:step]` along `axis`. Negative positions count from the end; one out of range
    is an error."""
    return apply("slice", x, start, stop, step, axis)[0]


def gather(x: Operand, ids: Operand, axis: Size = 0) -> Value:
    """As `numpy.take`. An id out of range, or negative, is an error. Of a
    [quantized](formats.md) `x`, only the chosen rows are decoded, to f32."""
    return apply("gather", x, ids, axis)[0]


def take_along(x: Operand, ids: Operand) -> Value:
    """As `numpy.take_along_axis` on the last axis, with the same rule for ids."""
    return apply("take_along", x, ids)[0]


def scatter(x: Operand, ids: Operand, rows: Operand, axis: Size = 0) -> Value:
    """`x`, with `rows` put at the rank-1 `ids` along `axis`, and converted or
    [quantized](formats.md#quantized-caches) to its type. -1 is skipped, any other id out of
    range is an error, and of equal ids the last wins. [In place](embedding.md#outputs-in-place),
    only those rows are written."""
    return apply("scatter", x, ids, rows, axis)[0]


def concat(a: Operand, b: Operand, axis: Size = -1) -> Value:
    """`a` and then `b` along `axis`. What computes a part writes it in its place, and nested
    calls copy nothing twice."""
    return apply("concat", a, b, axis)[0]


def arange(n: Size) -> Value:
    """The i32 0 to n - 1. `n` may be a named dimension."""
    return apply("arange", n)[0]


def rope(x: Operand, positions: Operand, theta: float = 10000.0, interleaved: bool = False, rotary_dim: Size | None = None, rotary_start: Size = 0, freq_factors: Operand | None = None, freq_scale: float = 1.0, attention_factor: float | None = None, yarn_context: Size | None = None, beta_fast: float = 32.0, beta_slow: float = 1.0, truncate: bool = True, ext_factor: float = 1.0) -> Value:
    """Rotary position embedding of `x` [.., tokens, heads, dim] at `positions` [.., tokens].
    Pair i turns by `position * theta^(-2i/dim)`. It is (i, i + dim/2), or (2i, 2i + 1) if
    `interleaved`. The other parameters [scale it](#rope)."""
    return apply("rope", x, positions, theta, interleaved, rotary_dim, rotary_start, freq_factors, freq_scale, attention_factor, yarn_context, beta_fast, beta_slow, truncate, ext_factor)[0]
# End of generated lines.
