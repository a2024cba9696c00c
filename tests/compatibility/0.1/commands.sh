#!/usr/bin/env bash
# usage: commands.sh TOOL. A script of this release, on the files that it stored.
set -euxo pipefail
tool=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cp -r "$(dirname "$0")"/. "$work"
chmod -R go-w "$work"
cd "$work"
export TILEJIT_CACHE_DIR=$work/cache

for file in layer.tj twice.program; do "$tool" check "$file"; done

# The cache holds this very call, from another build.
"$tool" cache verify
"$tool" run twice.tj --random 1 --target a2a3-sim --fallback never --compare --report report.json
grep '"compiles": 1,' report.json
grep '"max_abs_error": 0,' report.json

# From the tests' stand-in for a card, less its binaries and logs.
"$tool" replay failure | grep '1 kernel with no fault'

"$tool" warm calls.warm
sizes=(--dim tokens=3 --dim hidden=8 --dim inner=4)
"$tool" run layer.tj "${sizes[@]}" --random 1 --threads 1 --out y.safetensors
"$tool" compile layer.tj "${sizes[@]}" --target a5 --emit pto --out kernels
"$tool" bench layer.tj "${sizes[@]}" --pack --json --calls 1 | grep '"fallback_best_ms"'
