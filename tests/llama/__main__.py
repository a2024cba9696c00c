"""Check the plug-in in llama.cpp's own programs."""

import argparse
import sys

from . import logits, ops, server, start

PARTS = {
    "architectures": logits.check_architectures,
    "granite": logits.check_granite,
    "start": start.check,
    "server": server.check,
    "versions": ops.check_versions,
    "ops": ops.check,
}

parser = argparse.ArgumentParser(prog="./dev check-llama", description=__doc__)
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)} (default: all)")
chosen = parser.parse_args().parts or list(PARTS)
if unknown := set(chosen) - set(PARTS):
    parser.error(f"there is no part {unknown.pop()}")
failed = [part for part in chosen if not PARTS[part]()]
sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
