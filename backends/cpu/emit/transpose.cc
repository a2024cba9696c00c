#include "backends/cpu/emit/transpose.h"

namespace tilejit::cpu {

using llvm::Value;

namespace {

// Transposes the words of four vectors, within each 128 bits.
LlvmValues TransposeWithinQuads(Emitter& e, const LlvmValues& in) {
  const int lanes = LaneCount(in[0]);
  const auto interleave = [&](Value* a, Value* b, int run, int half) {
    return e.Shuffle(a, b, lanes, [&](int lane) {
      const int turn = lane % 4 / run;
      return turn % 2 * lanes + lane / 4 * 4 + half * 2 + turn / 2 + lane % run;
    });
  };
  LlvmValues out;
  for (int half = 0; half < 2; ++half) {
    Value* top = interleave(in[0], in[1], 1, half);
    Value* bottom = interleave(in[2], in[3], 1, half);
    for (int i = 0; i < 2; ++i) out.push_back(interleave(top, bottom, 2, i));
  }
  return out;
}

// Transposes whole quads of words, among as many vectors as each has quads.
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
LlvmValues LoadTransposed(Emitter& e, const LlvmValues& sources, Value* mask) {
  constexpr size_t kVectors = 4;
  const auto load = [&](Value* source) {
    if (!mask) return e.Load(ir::DType::kI32, 4, source);
    Value* zeros = e.Zeros(ir::DType::kU8, LaneCount(mask));
    return e.As(ir::DType::kI32,
                e.CreateMaskedLoad(zeros->getType(), source, llvm::Align(1), mask, zeros));
  };
  LlvmValues vectors;
  for (size_t vector = 0; vector < kVectors; ++vector) {
    LlvmValues parts;
    for (size_t i = vector; i < sources.size(); i += kVectors) parts.push_back(load(sources[i]));
    vectors.push_back(e.Join(parts));
  }
  return TransposeWithinQuads(e, vectors);
}

}  // namespace tilejit::cpu
