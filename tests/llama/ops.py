"""ggml's own test-backend-ops, and the plug-in on an older ggml."""

import csv
import io
import subprocess
import sys
from collections import Counter, defaultdict

from benchmarks.host import ROOT
from benchmarks.llama.models import small_model
from benchmarks.llama.programs import LLAMA, OURS, PLUG_IN, THREADS, command, environment

OLDER_PACKAGE = "0.3.23"
# The older ggml aborts on an id of -1. It also clamps in place, which cuts the router's stage.
NEWER_TESTS = "*.SortedRowsMayBeUsedInAnyWay:*.TheExpertsAreFused"


def check() -> bool:
    result = subprocess.run(
        command("test-backend-ops", "-b", "tilejit", "--output", "csv", "-j", THREADS),
        env=environment(OURS),
        capture_output=True,
        text=True,
        check=False,
    )
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for case in csv.DictReader(io.StringIO(result.stdout)):
        failed = case["supported"] == "1" and case["error_message"]
        outcome = "failed" if failed else "passed" if case["supported"] == "1" else "declined"
        counts[case["op_name"]][outcome] += 1
        if failed:
            print(case["op_name"], case["op_params"], case["error_message"])
    taken = {op: count for op, count in counts.items() if set(count) != {"declined"}}
    total = sum(counts.values(), Counter())
    print("| Op | Passed | Declined | Failed |\n|---|---|---|---|")
    for op, count in [*sorted(taken.items()), ("All", total)]:
        print(f"| {op} | {count['passed']} | {count['declined']} | {count['failed']} |")
    print("Declined whole:", *sorted(set(counts) - set(taken)))
    fell_back = [line for line in result.stderr.splitlines() if "falling back" in line]
    print(*fell_back, sep="\n")
    return result.returncode == 0 and total["passed"] > 0 and not total["failed"] and not fell_back


def check_versions() -> bool:
    """Builds the plug-in for an older ggml, tests it there, and offers it to the newer one."""
    older = LLAMA / "older"

    def call(*arguments: object) -> None:
        subprocess.run([str(each) for each in arguments], check=True, cwd=ROOT)

    def use(source: object, prefix: object) -> None:
        ggml = (f"-DTILEJIT_GGML_SOURCE={source}", f"-Dggml_DIR={prefix}/lib/cmake/ggml")
        call("cmake", "-B", "build", "--log-level=WARNING", "-UGGML_*", *ggml)

    call("benchmarks/fetch_llama", sys.executable, older / "source", OLDER_PACKAGE)
    if not (older / "ggml/lib/libggml-cpu.so").exists():
        quick = ("-DCMAKE_C_FLAGS_RELEASE=-O0", "-DCMAKE_CXX_FLAGS_RELEASE=-O0")
        install = ("benchmarks/install_ggml", sys.executable, older / "ggml", *quick)
        call("env", f"LLAMA_SOURCE={older / 'source'}", *install)
    try:
        use(older / "source", older / "ggml")
        call("cmake", "--build", "build", "--target", "ggml_backend_test")
        call("build/bin/ggml_backend_test", "--gtest_brief=1", f"--gtest_filter=-{NEWER_TESTS}")
        model = small_model("qwen3moe", quantized=True)
        newer = subprocess.run(
            command("llama-completion", "-m", model, "-p", "a", "-n", 2, "-c", 256),
            env=environment({"GGML_BACKEND_PATH": str(PLUG_IN)}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
    finally:
        use(LLAMA / "source", ROOT / "build/ggml")
        call("cmake", "--build", "build", "--target", "ggml-tilejit")
    said = [
        line for line in newer.stderr.decode(errors="replace").split("\n") if "tilejit:" in line
    ]
    print(*said, sep="\n")
    return newer.returncode == 0 and len(said) == 1 and said[0].startswith("tilejit: off")
