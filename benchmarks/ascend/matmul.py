"""The f16 matmul: the vendor's published times, its schedule in the model, and ours."""

import time

from benchmarks.ascend.tool import HERE, Tool, print_table

# Milliseconds on 24 cores of an A3, by n, from pto-isa's gemm_performance.
PUBLISHED = {1536: 0.0388, 3072: 0.2067, 6144: 1.506, 7680: 3.168}
TOLERANCE = 0.1
SECONDS_WITH_VALUES = 60


def run(tool: Tool) -> list[str]:
    misses = []
    rows = [["n", "Published", "Its schedule, modelled", "Error", "Ours, modelled", "Speed"]]
    for n, published in PUBLISHED.items():
        theirs = tool.model(HERE / "vendor_schedule.program", {"n": n})["ms"]
        ours = tool.model(HERE / "matmul.tj", {"n": n}, "--target=a2a3")["ms"]
        error, speed = theirs / published - 1, published / ours
        cells = f"{published:.4g}", f"{theirs:.4g}", f"{error:+.1%}", f"{ours:.4g}", f"{speed:.2f}"
        rows.append([str(n), *cells])
        if abs(error) > TOLERANCE:
            misses.append(f"the calibration is off by {error:+.1%} at n = {n}")
        if speed < 1:
            misses.append(f"our matmul is slower than the published one at n = {n}")
    print_table("The f16 matmul on a2a3, in ms; speed is ours over the published", rows)

    start = time.perf_counter()
    options = "--target=a2a3-sim", "--fallback=never", "--no-cache", "--random=1", "--report=-"
    tool.run("run", HERE / "matmul.tj", "--dim=n=1536", *options)
    seconds = time.perf_counter() - start
    print(f"n = 1536 simulates with values in {seconds:.1f} s.\n")
    if seconds > SECONDS_WITH_VALUES:
        misses.append("n = 1536 takes over a minute with values")
    return misses
