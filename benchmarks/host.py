"""Where things are, and which instructions the entrants may use. `run` sets the variables."""

import os
import re
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PEERS = Path(os.environ.get("TILEJIT_PEERS", ROOT / "build/peers"))
LIBRARY = Path(os.environ.get("TILEJIT_LIBRARY", ROOT / "build/lib/libtilejit.so")).absolute()

ISA = os.environ.get("TILEJIT_BENCH_ISA", "native")
HELD_TO_AVX2 = ISA == "avx2"
GGML = PEERS / f"ggml-{ISA}"
# A checkout of ik_llama.cpp that the user has built, in its folder `build`.
IK_LLAMA = Path(os.environ.get("TILEJIT_IK_LLAMA", PEERS / "ik_llama.cpp")).absolute()


def tool_beside(library: Path) -> Path:
    return library.parent.parent / "bin/tilejit"


def _cpu_info(key: str) -> str:
    found = re.search(rf"^{key}\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else ""


FEATURES = _cpu_info("flags").split()
HAS_BF16_DOT = "avx512_bf16" in FEATURES and not HELD_TO_AVX2
HAS_VNNI = "avx512_vnni" in FEATURES and not HELD_TO_AVX2


def describe() -> str:
    name = _cpu_info("model name") or os.uname().machine
    if HELD_TO_AVX2:
        return f"{name}, with everyone held to AVX2"
    if "avx512f" in FEATURES:
        return f"{name} with AVX-512{', VNNI' * HAS_VNNI}{', BF16' * HAS_BF16_DOT}"
    return f"{name} with AVX2" if "avx2" in FEATURES else name
