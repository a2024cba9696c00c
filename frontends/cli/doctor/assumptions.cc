#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "frontends/cli/doctor/probe.h"

namespace tilejit::doctor {

std::vector<Probe> ProbeAssumptions(const std::string& only) {
  const auto of = [](std::vector<int64_t> shape, Values values) {
    return Operand{.shape = std::move(shape), .values = values};
  };
  const Values small{Values::kWhole, -4, 4}, fine{Values::kFine, -1, 1};
  const Operand edges = of({16, 64}, {Values::kEdges});
  const Operand large = of({16, 64}, {Values::kWhole, -(1 << 24), 1 << 24});
  std::vector<Probe> probes = {
      {"IEEE 754 sums and matmuls", {edges, edges, edges}, "y = where(c < 0, a + b, a * b)"},
      {"IEEE 754 quotients and roots", {edges, edges, edges}, "y = where(c < 0, a / b, sqrt(a))"},
      {"IEEE 754 comparisons",
       {edges, edges},
       "y = cast(a < b, i32) + cast(a == b, i32) * 2 + cast(a >= b, i32) * 4"},
      {"IEEE 754 conversions",
       {edges, edges},
       "y = where(b < 0, cast(cast(a, f16), f32), cast(cast(a, bf16), f32))"},
      {"exp and log", {of({16, 64}, {Values::kFine, -20, 20})}, "y = exp(a) + log(abs(a))", 1e-5},
      {"integers wrap", {large}, "y = cast(cast(a, i32) * 40503 + 2147483647, i16) * 3"},
      {"sums in any order", {of({3, 1000}, fine)}, "y = row_sum(a)", 1e-4},
      {"the cube's operands are packed",
       {of({21, 40}, small), of({40, 24}, small)},
       "y = matmul(cast(a, f16), cast(b, f16)) + matmul(cast(a, i8), cast(b, i8))"},
      {"flags hold when a pipe runs ahead", {of({1024, 512}, small)}, "y = a * a + a"},
      {"comparisons read past a tile",
       {of({3, 5}, small), of({3, 5}, small)},
       "y = where(a < b, a, b * 2)"},
      {"tensors need no alignment", {of({7, 13}, small)}, "y = slice(a, start=1) * 2"},
      {"float quotients are close",
       {large, of({16, 64}, {Values::kWhole, -999, 999})},
       "y = cast(cast(a, i32) * 127 / cast(b, i32), i16)"},
      {"a layer of experts",
       {of({33, 64}, small), of({4, 64}, small), of({4, 64, 64}, fine)},
       "weights, ids = route(linear(a, b) / 64, k=2, score=softmax)\n"
       "rows, groups = dispatch(a, ids, experts=4)\n"
       "y = combine(silu(linear(rows, c, groups=groups)), groups, weights)",
       1e-3},
  };
  // 127 would be a NaN in e4m3.
  for (const auto& [format, last] : {std::pair(ir::DType::kE4M3, 126), {ir::DType::kE2M1, 255}}) {
    const Operand codes{
        .shape = {48, 128}, .values = {Values::kWhole, 0, last}, .quantized = format};
    const Operand scales{
        .shape = {48, 4}, .values = {Values::kWhole, 118, 121}, .quantized = ir::DType::kE8M0};
    probes.push_back({absl::StrCat("an MX matmul of ", Name(format)),
                      {of({21, 128}, fine), codes, scales},
                      "y = linear(a, b, w_scale=c, block=[1, 32], mx=true)",
                      1e-4});
  }
  std::erase_if(probes, [&](const Probe& probe) { return !absl::StrContains(probe.name, only); });
  return probes;
}

}  // namespace tilejit::doctor
