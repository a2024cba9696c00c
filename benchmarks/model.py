"""Time a whole mixture-of-experts model in transformers, with tilejit and without."""

import argparse
import copy
import os
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.llama import entrants as llama
from benchmarks.llama.programs import LLAMA

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
PREFILL_TOKENS, DECODE_TOKENS = 512, 8
AVX2 = {
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
# Each is a type, and then an experts_implementation or "swap".
STOCK_BF16 = ["bf16 eager", "bf16 grouped_mm", "bf16 batched_mm"]
STOCK_F32 = ["f32 eager", "f32 grouped_mm"]
OURS = ["bf16 tilejit", "bf16 swap"]
TEXT = Path(__file__).resolve().parent.parent / "LICENSE"
GRANITE_GGUF = LLAMA / "models/granite-bf16.gguf"
QUESTION_TOKENS = 16  # The prompt before `generate` is timed.
SLOW_SECONDS = 4  # A prefill that takes longer is timed once.


@dataclass
class Entrant:
    name: str
    model: Any
    prefills: list[float] = field(default_factory=list)
    steps: list[float] = field(default_factory=list)
    logits: list[Any] = field(default_factory=list)  # Of the latest turn's steps.

    def prefill(self, prompt: Any) -> Any:
        start = time.perf_counter()
        output = self.model(prompt, logits_to_keep=1)
        self.prefills.append(time.perf_counter() - start)
        return output.cache

    def decode(self, tokens: Any, cache: Any) -> None:
        self.logits = []
        for token in tokens.split(1, dim=1):
            start = time.perf_counter()
            output = self.model(token, cache=cache)
            self.steps.append(time.perf_counter() - start)
            self.logits.append(output.logits.float())


class Clock:
    """A streamer for `generate`, which is given the prompt and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def generate(model: Any, prompt: Any, count: int = llama.GENERATED_TOKENS) -> float:
    """Tokens a second after the first, with all that `generate` does between them."""
    clock, limits = Clock(), {"eos_token_id": -1, "max_new_tokens": count + 1}
    model.generate(prompt[:, :QUESTION_TOKENS], do_sample=False, streamer=clock, **limits)
    return count / (clock.times[-1] - clock.times[1])


def load(options: argparse.Namespace, dtype: str) -> Any:
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    torch.set_grad_enabled(False)
    torch.set_num_threads(options.threads)
    settings = {
        "bf16": {"dtype": torch.bfloat16},
        "f32": {"dtype": torch.float32},
        "quantized": {"experts_implementation": "tilejit"},
    }
    return transformers.AutoModelForCausalLM.from_pretrained(options.model, **settings[dtype])


def load_text(options: argparse.Namespace) -> tuple[Any, Any]:
    """A prompt, and the tokens that follow it: every entrant decodes the same ones."""
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(" ".join(TEXT.read_text().split()), return_tensors="pt").input_ids
    return tokens[:, :PREFILL_TOKENS], tokens[:, PREFILL_TOKENS:][:, :DECODE_TOKENS]


def enter(options: argparse.Namespace, name: str, loaded: Any) -> Entrant:
    """An entrant with modules of its own, on the weights of `loaded`."""
    model = copy.deepcopy(loaded, {id(weight): weight for weight in loaded.parameters()})
    if name in OURS:
        import tilejit.transformers

        isa = None if options.isa == "native" else options.isa
        tilejit.set_default_engine(tilejit.Engine(fallback=False, cpu_isa=isa))
    if name.endswith("swap"):
        tilejit.transformers.swap(model, strict=True)
    else:
        model.set_experts_implementation(name.split()[1])
    return Entrant(name, model)


def race(options: argparse.Namespace) -> dict[str, Entrant]:
    loaded = {dtype: load(options, dtype) for dtype in ("bf16", "f32")}
    names = OURS + STOCK_BF16 + STOCK_F32
    entrants = {name: enter(options, name, loaded[name.split()[0]]) for name in names}
    prompt, following = load_text(options)
    caches = {}
    for _ in range(options.rounds + 1):  # The first pages the weights in, and compiles.
        for name, entrant in entrants.items():
            dtype = name.split()[0]
            # batched_mm copies an expert for each slot of each token: 13 GB for this prompt.
            if "batched" not in name and min(entrant.prefills, default=0) < SLOW_SECONDS:
                caches[dtype] = entrant.prefill(prompt)
            entrant.decode(following, copy.deepcopy(caches[dtype]))
    return entrants


def race_generation(options: argparse.Namespace) -> int:
    loaded, (prompt, _) = load(options, "bf16"), load_text(options)
    turns = {}
    for name in OURS + STOCK_BF16:
        turns[name] = partial(generate, enter(options, name, loaded).model, prompt)
        turns[name](count=4)  # It pages the weights in, and compiles.
    stock, test = llama.ENTRANTS[0], llama.Test(0, generates=True)

    def in_llama(mode: str) -> float:
        return stock.time(GRANITE_GGUF, mode, [test], options.threads, 1)[test]

    if options.model == GRANITE and options.isa == "native" and GRANITE_GGUF.is_file():
        turns |= {f"llama.cpp {mode}": partial(in_llama, mode) for mode in stock.modes}
    else:
        print("llama.cpp races on granite, in native instructions, after ./dev bench-llama")
    rounds = [{name: turn() for name, turn in turns.items()} for _ in range(options.rounds)]
    speeds = {name: statistics.median(it[name] for it in rounds) for name in turns}
    print(f"{options.model}, {options.threads} threads\n\n| Path | Tokens a second |\n|---|---|")
    print(*(f"| {name} | {speed:.1f} |" for name, speed in speeds.items()), "", sep="\n")
    in_llama_cpp = [name for name in speeds if name.startswith("llama.cpp")]
    for peer, names in ("stock bf16", STOCK_BF16), ("llama.cpp", in_llama_cpp):
        if names:
            ratio = speeds[OURS[-1]] / max(speeds[name] for name in names)
            print(f"{OURS[-1]} over the best {peer}: {ratio:.2f}")
    return 0


def resident_megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


def report_quantized(options: argparse.Namespace) -> int:
    import transformers

    import tilejit.transformers

    prompt, _ = load_text(options)
    config = transformers.AutoConfig.from_pretrained(options.model)
    transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]  # It imports the model's code.
    before = resident_megabytes("VmRSS")
    model = load(options, "quantized")
    tilejit.transformers.swap(model, strict=True)
    speed = statistics.median(generate(model, prompt) for _ in range(options.rounds))
    peak = resident_megabytes("VmHWM")
    files = sum(it.stat().st_size for it in Path(options.model).glob("*.safetensors")) / 1e6
    print(
        f"{speed:.1f} tokens a second. Memory peaked at {peak:.0f} MB, of which Python and its "
        f"libraries took {before:.0f}. The rest is {(peak - before) / files:.2f} of the "
        f"{files:.0f} MB of files."
    )
    return 0


def report_peak(options: argparse.Namespace) -> None:
    entrant = enter(options, options.peak_of, load(options, options.peak_of.split()[0]))
    prompt, following = load_text(options)
    entrant.decode(following, entrant.prefill(prompt))
    print(resident_megabytes("VmHWM"))


def peak_megabytes(name: str) -> float:
    command = [sys.executable, *sys.orig_argv[1:], "--peak-of", name]
    return float(subprocess.check_output(command))


def report(options: argparse.Namespace) -> int:
    entrants = race(options)
    prefill = {name: min(it.prefills, default=float("inf")) for name, it in entrants.items()}
    decode = {name: statistics.median(it.steps[DECODE_TOKENS:]) for name, it in entrants.items()}
    exact = entrants[STOCK_F32[0]].logits
    error = {
        name: statistics.median(
            float((logits - right).norm() / right.norm())
            for logits, right in zip(it.logits, exact, strict=True)
        )
        for name, it in entrants.items()
    }
    print(f"{options.model}, {options.threads} threads, {options.isa} instructions\n")
    print("| Path | Prefill, ms | Decode, ms | Logits' distance from f32 |\n|---|---|---|---|")
    for name in entrants:
        first = f"{1e3 * prefill[name]:.0f}" if entrants[name].prefills else ""
        print(f"| {name} | {first} | {1e3 * decode[name]:.1f} | {error[name]:.4f} |")
    print()
    for name in OURS:
        for peers in (STOCK_BF16, STOCK_F32):
            ratios = [
                min(times[peer] for peer in peers) / times[name] for times in (prefill, decode)
            ]
            print(
                f"{name} over the best stock {peers[0].split()[0]}: "
                f"{ratios[0]:.2f} at prefill, {ratios[1]:.2f} at decode",
                flush=True,
            )
    entrants.clear()
    if not options.no_memory:
        best = min(STOCK_BF16, key=prefill.__getitem__)
        theirs, ours = peak_megabytes(best), peak_megabytes(OURS[-1])
        print(
            f"Peak memory: {ours:.0f} MB with {OURS[-1]}, {ours / theirs:.3f} of that with {best}"
        )
    allowed = 2 * max(error[name] for name in STOCK_BF16)
    if all(error[name] <= allowed for name in OURS):
        return 0
    print("tilejit's logits are over twice as far from f32 as stock bf16's", file=sys.stderr)
    return 1


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev bench-model", description=__doc__)
    parser.add_argument(
        "--model", default=GRANITE, help="a name or a folder (default: %(default)s)"
    )
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3, help="turns of each, after a first")
    parser.add_argument("--isa", choices=["native", "avx2"], default="native", help="for everyone")
    parser.add_argument("--no-memory", action="store_true", help="leave out the peak memory")
    part = parser.add_mutually_exclusive_group()
    part.add_argument("--generate", action="store_true", help="race generate() and llama.cpp")
    part.add_argument("--quantized", action="store_true", help="the model is a quantized folder")
    parser.add_argument("--peak-of", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.rounds < 1 or options.threads < 1:
        parser.error("--rounds and --threads must be at least 1")
    if options.isa == "avx2":
        os.environ |= AVX2  # Read as PyTorch loads, which is why it is imported late.
    if options.generate:
        return race_generation(options)
    if options.quantized:
        return report_quantized(options)
    if not options.peak_of:
        return report(options)
    report_peak(options)
    return 0


if __name__ == "__main__":
    sys.exit(main())
