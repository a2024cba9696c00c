#include "backends/cpu/matmul/transpose.h"

#include <algorithm>

#include "llvm/IR/Module.h"

namespace tilejit::cpu {

using llvm::Value;

namespace {

// Within each 128 bits: of four vectors' words, or of two vectors' pairs of words.
LlvmValues TransposeWithinQuads(Emitter& e, const LlvmValues& in) {
  const int lanes = LaneCount(in[0]);
  const auto interleave = [&](Value* a, Value* b, int run, int half) {
    return e.Shuffle(a, b, lanes, [&](int lane) {
      const int turn = lane % 4 / run;
      return turn % 2 * lanes + lane / 4 * 4 + half * 2 + turn / 2 + lane % run;
    });
  };
  if (in.size() == 2) return {interleave(in[0], in[1], 2, 0), interleave(in[0], in[1], 2, 1)};
  LlvmValues out;
  for (int half = 0; half < 2; ++half) {
    Value* top = interleave(in[0], in[1], 1, half);
    Value* bottom = interleave(in[2], in[3], 1, half);
    for (int i = 0; i < 2; ++i) out.push_back(interleave(top, bottom, 2, i));
  }
  return out;
}

// Of whole quads of words, in as many vectors as each has quads.
LlvmValues TransposeQuads(Emitter& e, LlvmValues vectors) {
  const int count = vectors.size();
  for (int round = 1; round < count; round *= 2) {
    const LlvmValues before = vectors;
    for (int i = 0; i < count; ++i) {
      const int pair = i % (count / 2) * 2;
      vectors[i] = e.Shuffle(before[pair], before[pair + 1], 4 * count, [&](int lane) {
        return lane / 4 * 8 + i / (count / 2) * 4 + lane % 4;
      });
    }
  }
  return vectors;
}

}  // namespace

void Transpose(Emitter& e, absl::FunctionRef<Value*(int)> row, int lanes,
               absl::FunctionRef<void(int, Value*)> use) {
  std::vector<LlvmValues> quads(lanes / 4);
  for (int first = 0; first < 4; ++first) {
    LlvmValues rows;
    for (int i = first; i < lanes; i += 4) rows.push_back(row(i));
    for (const auto [quad, vector] : llvm::zip(quads, TransposeQuads(e, rows)))
      quad.push_back(vector);
  }
  int index = 0;
  for (const LlvmValues& quad : quads) {
    for (Value* column : TransposeWithinQuads(e, quad)) use(index++, column);
  }
}

// Loads place each source in its 128 bits of a vector, so no shuffle has to leave them.
LlvmValues LoadTransposed(Emitter& e, const LlvmValues& sources, int lanes) {
  const size_t count = sources.size() * 4 / lanes;
  LlvmValues vectors;
  for (size_t vector = 0; vector < count; ++vector) {
    LlvmValues parts;
    for (size_t i = vector; i < sources.size(); i += count)
      parts.push_back(e.Load(ir::DType::kI32, 4, sources[i]));
    vectors.push_back(e.Join(parts));
  }
  return TransposeWithinQuads(e, vectors);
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
