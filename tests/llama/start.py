"""How much longer llama-completion takes from its start to its first generated tokens."""

import re
import statistics
import tempfile
import time
from collections.abc import Mapping

from benchmarks.host import ROOT
from benchmarks.llama.models import granite
from benchmarks.llama.programs import OURS, STOCK, THREADS, run


def timed(settings: Mapping[str, str], *flags: str) -> tuple[float, str]:
    prompt = " ".join((ROOT / "LICENSE").read_text().split()[:24])
    common = ("-m", granite("Q4_K_M"), "-t", THREADS, "-c", 2048, "-p", prompt, "-n", 2, "-no-cnv")
    start = time.perf_counter()
    log = run(settings, "llama-completion", *common, *flags).stderr
    return time.perf_counter() - start, log


def check() -> bool:
    print("| Seconds | Stock | First start | Its compiles | Later starts |\n" + "|---" * 5 + "|")
    passed = True
    for flag in "--no-repack", "--repack":
        stock = statistics.median(timed(STOCK, flag)[0] for _ in range(3))
        with tempfile.TemporaryDirectory() as cache:
            settings = {**OURS, "TILEJIT_CACHE_DIR": cache}
            (first, log), *later = (timed(settings, flag) for _ in range(4))
        warm = statistics.median(seconds for seconds, _ in later)
        compiles = len(re.findall("tilejit: compiled", log))
        print(f"| {flag} | {stock:.2f} | {first:.2f} | {compiles} | {warm:.2f} |", flush=True)
        passed &= compiles > 0 and not any("tilejit: compiled" in log for _, log in later)
        passed &= first - stock <= 5 and (flag == "--repack" or warm - stock <= 0.3)
    return passed
