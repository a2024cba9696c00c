"""Compares logits by llama-perplexity's KL divergence, on the text of our manual."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from benchmarks.host import ROOT
from benchmarks.llama.models import ARCHITECTURES, granite, small_model
from benchmarks.llama.programs import OURS, STOCK, THREADS, run


def manual() -> str:
    """Its first pages, which are enough, and which no model has seen."""
    return "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md")))[:40000]


def perplexity(settings: Mapping[str, str], model: Path, base: Path, *flags: object) -> str:
    text = base.with_name("text")
    text.write_text(manual())
    common = ("-m", model, "-t", THREADS, "-f", text, "--kl-divergence-base", base)
    for _ in range(5):  # It may exit before the thread of its log has written the last lines.
        result = run(settings, "llama-perplexity", *common, *flags)
        if "--kl-divergence" not in flags or "Same top p:" in result.stdout + result.stderr:
            break
    return result.stdout + result.stderr


def divergence(log: str) -> float:
    found = re.search(r"Mean +KLD: +(\S+)", log)
    return float(found[1]) if found else float("nan")


def check_granite() -> bool:
    """For bf16 itself, the yardstick is stock with its other attention, which only rounds apart."""
    print("| granite | Stock's divergence from bf16 | tilejit's | Ratio |\n|---|---|---|---|")
    passed, chunks = True, ("-c", 512, "--chunks", 6)
    with tempfile.TemporaryDirectory() as folder:
        base = Path(folder) / "logits"
        perplexity(STOCK, granite("bf16"), base, *chunks)
        for quantization in "bf16", "Q8_0", "Q4_K_M", "IQ4_XS":
            exact = quantization == "bf16"
            common = (granite(quantization), base, *chunks, "--kl-divergence")
            stock = divergence(perplexity(STOCK, *common, "-fa", "off" if exact else "auto"))
            ours = divergence(perplexity(OURS, *common))
            passed &= ours < (2 if exact else 1.1) * stock
            print(f"| {quantization} | {stock:.5f} | {ours:.5f} | {ours / stock:.2f} |", flush=True)
    return passed


MODES = {
    "prompt": ("-b", 128),
    "1 token": ("-b", 128, "-ub", 1),
    "2 sequences": ("-b", 256, "-ub", 8),
    "one cache for both": ("-b", 256, "-kvu"),
    "no flash": ("-b", 128, "-fa", "off"),
}


def check_architectures() -> bool:
    """A wrong op moves these random models' logits by a divergence of 0.01 to 1."""
    print("| Divergence from stock |", " | ".join(MODES), "| Q4_K_M, q8_0 cache | Splits |")
    print("|---" * (len(MODES) + 3) + "|")
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        base = Path(folder) / "logits"

        def compare(model: Path, *flags: object) -> str:
            flags = ("-c", 128, "--chunks", 2, "-v", *flags)
            perplexity(STOCK, model, base, *flags)
            return perplexity(OURS, model, base, *flags, "--kl-divergence")

        for name in ARCHITECTURES:
            logs = [compare(small_model(name, quantized=False), *mode) for mode in MODES.values()]
            logs.append(compare(small_model(name, quantized=True), "-ctk", "q8_0", "-ctv", "q8_0"))
            found = [divergence(log) for log in logs]
            passed &= all(each < 1e-4 for each in found[:-1]) and found[-1] < 2e-2
            splits = re.findall(r"splits += (\d+)", logs[0])[-1]
            cells = " | ".join(f"{each:.6f}" for each in found)
            print(f"| {name} | {cells} | {splits} |", flush=True)
    return passed
