#!/usr/bin/env bash
# Runs one mixture-of-experts layer cold, warm and beside the fallback. Usage: demo.sh TOOL
set -euo pipefail
export LC_ALL=C

tool=${1:?usage: demo.sh TOOL}
graph=$(dirname "$0")/qwen3.tj
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
layer=("$graph" --dim tokens=64 --dim hidden=2048 --dim inner=768 --random 1
       --fallback never --cache-dir "$work/cache")

# The value of a key in the latest report.
field() { sed -n "s/^ *\"$1\": \"\{0,1\}\([^\",]*\).*/\1/p" "$work/report"; }

show_start() {
  printf '%-14s compiles: %s (%.0f ms)   cache hits: %s   load: %.1f ms   run on %s: %.0f ms\n' \
    "$1" "$(field compiles)" "$(field compile_ms)" "$(field cache_hits)" "$(field load_ms)" \
    "$(field target)" "$(field run_ms)"
}

fail() {
  echo "demo: $1" >&2
  exit 1
}

echo "A Qwen3-30B-A3B layer ($graph):"
echo "64 tokens, 8 of 128 experts each, 1.2 GB of random bf16 weights, an empty cache."
echo

"$tool" run "${layer[@]}" --report - >"$work/report"
show_start "Cold call"

"$tool" run "${layer[@]}" --compare --report - >"$work/report"
show_start "Second process"
[ "$(field compiles)" = 0 ] || fail "the second process compiled again"

error=$(field relative_error)
# One rounding to bf16 may move a value by 2^-8 of itself.
awk -v error="$error" 'BEGIN { exit !(error ~ /^[0-9]/ && error < 2 ^ -8) }' ||
  fail "the result is not the fallback's: the relative error is $error"
printf '%-14s %.1e relative to the Eigen fallback (bf16 rounds by up to 3.9e-03)\n' Error "$error"

"$tool" bench "${layer[@]}" --json >"$work/report"
printf '%-14s %.2fx over the fallback: %.0f ms against %.0f ms, medians of %s calls\n' Speed-up \
  "$(field speedup)" "$(field median_ms)" "$(field fallback_median_ms)" "$(field calls)"
