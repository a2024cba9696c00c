#include "backends/cpu/product/transpose.h"

#include <algorithm>

#include "llvm/IR/Module.h"

namespace tilejit::cpu {

using llvm::Value;

// Loads place each source in its 128 bits of a vector, so no shuffle has to leave them.
LlvmValues LoadTransposed(Emitter& e, const LlvmValues& sources, int lanes,
                          absl::FunctionRef<Value*(const LlvmValues&)> load) {
  const size_t count = sources.size() * 4 / lanes;
  LlvmValues in;
  for (size_t vector = 0; vector < count; ++vector) {
    LlvmValues chosen;
    for (size_t i = vector; i < sources.size(); i += count) chosen.push_back(sources[i]);
    in.push_back(load(chosen));
  }
  const auto interleave = [&](Value* a, Value* b, int run, int half) {
    return e.Shuffle(a, b, lanes, [&](int lane) {
      const int turn = lane % 4 / run;
      return turn % 2 * lanes + lane / 4 * 4 + half * 2 + turn / 2 + lane % run;
    });
  };
  if (count == 2) return {interleave(in[0], in[1], 2, 0), interleave(in[0], in[1], 2, 1)};
  LlvmValues out;
  for (int half = 0; half < 2; ++half) {
    Value* top = interleave(in[0], in[1], 1, half);
    Value* bottom = interleave(in[2], in[3], 1, half);
    for (int i = 0; i < 2; ++i) out.push_back(interleave(top, bottom, 2, i));
  }
  return out;
}

// The two loads lie between the first source's start and the last one's end.
Value* LoadPermuted(Emitter& e, const LlvmValues& sources, int bytes) {
  const int window = e.isa().lanes * kWordBytes;
  if (window < kCacheLine || bytes % 2 != 0) return nullptr;
  std::vector<int> offsets;
  for (Value* source : sources) {
    const auto offset = source->getPointerOffsetFrom(sources[0], e.module().getDataLayout());
    if (!offset || *offset < 0 || *offset % 2 != 0) return nullptr;
    for (int at = 0; at < bytes; at += 2) offsets.push_back(*offset + at);
  }
  const int second = std::ranges::max(offsets) + 2 - window;
  if (second < 0 || llvm::any_of(offsets, [&](int at) { return at >= window && at < second; }))
    return nullptr;
  const auto load = [&](int at) {
    return e.Load(ir::DType::kI16, window / 2, e.At(sources[0], at));
  };
  return e.Shuffle(load(0), load(second), offsets.size(), [&](int i) {
    return (offsets[i] < window ? offsets[i] : offsets[i] - second + window) / 2;
  });
}

}  // namespace tilejit::cpu
