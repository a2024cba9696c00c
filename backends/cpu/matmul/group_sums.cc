#include "backends/cpu/matmul/group_sums.h"

#include "backends/cpu/emit/lanes.h"
#include "backends/cpu/matmul/instructions.h"

namespace tilejit::cpu {

using ir::DType;
using llvm::Value;

// To become i16, bytes are split into the even and the odd ones.
void ForEachWordOfGroup(Emitter& e, const Scheme& scheme, llvm::ArrayRef<ColumnDecoder*> decoders,
                        int first, absl::FunctionRef<void(int, const LlvmValues&)> use) {
  const int words_per_quad = 4 / scheme.depth_per_word();
  LlvmValues codes(decoders.size()), words(decoders.size());
  for (int word = 0; word < scheme.words_per_group(); ++word) {
    const bool is_even = word % words_per_quad == 0;
    for (const auto [decoder, quad, vector] : llvm::zip(decoders, codes, words)) {
      if (is_even) vector = quad = decoder->Codes(first, word / words_per_quad, scheme.bias);
      if (words_per_quad == 1) continue;
      const Lanes pairs(e, e.As(DType::kI16, quad));
      vector = e.As(DType::kI32, is_even ? pairs.ShiftLeft(8) : pairs.Masked(~0xFF));
    }
    use(word, words);
  }
}

GroupSums::GroupSums(Emitter& e, const Scheme& scheme, LlvmValues left, int vectors, int parts,
                     int groups)
    : e_(e),
      scheme_(scheme),
      layout_(LeftLayout::ForWords(scheme, parts)),
      left_(std::move(left)),
      vectors_(vectors),
      groups_(groups) {
  Value* empty = EmptySum(e, scheme);
  for (int row = 0; row < std::ssize(left_); ++row) {
    // An instruction that adds as it multiplies takes the correction for nothing.
    const bool corrected = scheme.bias != 0 && scheme.multiply->accumulates;
    sums_.insert(sums_.end(), vectors,
                 corrected ? SumOverGroups(row, DType::kI32, layout_.correction_at) : empty);
  }
}

Value* GroupSums::Left(int row, DType dtype, int at) {
  const int parts = layout_.parts;
  Value* pointer = e_.At(left_[row], at * parts);
  // LLVM repeats several words in the load itself only if that is a plain one.
  Value* words = parts == 1 ? e_.LoadAgain(dtype, 1, pointer) : e_.Load(dtype, parts, pointer);
  return e_.Shuffle(words, words, e_.isa().lanes, [parts](int lane) { return lane % parts; });
}

Value* GroupSums::SumOverGroups(int row, DType dtype, int at) {
  Lanes sum(e_, Left(row, dtype, at));
  for (int group = 1; group < groups_; ++group) {
    sum = sum + Lanes(e_, Left(row, dtype, group * layout_.step_bytes + at));
  }
  return sum;
}

void GroupSums::UseTwoChains() { others_.assign(sums_.size(), EmptySum(e_, scheme_)); }

void GroupSums::Add(int word, const LlvmValues& right) {
  if (!others_.empty()) std::swap(sums_, others_);
  for (int row = 0; row < std::ssize(left_); ++row) {
    Value* left = Left(row, DType::kI32, group_ * layout_.step_bytes + word * kWordBytes);
    for (int vector = 0; vector < vectors_; ++vector) {
      Value*& sum = sums_[row * vectors_ + vector];
      sum = MultiplyAdd(e_, scheme_, left, right[vector], sum);
    }
  }
}

Value* GroupSums::AddScaled(int row, int vector, Factor scale, Factor offset, Value* total) {
  Value* sum = sums_[row * vectors_ + vector];
  if (!others_.empty()) sum = e_.CreateAdd(sum, others_[row * vectors_ + vector]);
  if (scheme_.excess() != 0 && !scheme_.multiply->accumulates) {
    Value* correction = Left(row, DType::kI32, layout_.correction_at);
    sum = e_.CreateAdd(sum, e_.CreateBitCast(correction, sum->getType()));
  }
  sum = FinishSum(e_, scheme_, sum);
  if (scheme_.centre != 0) sum = e_.CreateAdd(sum, Left(row, DType::kI32, layout_.centre_at));
  if (vector == 0) left_scale_ = Left(row, DType::kF32, layout_.scale_at);
  const Lanes scaled = Lanes(e_, sum).ToFloat() * Lanes(e_, left_scale_);
  const Lanes result = scaled.MulAdd({e_, scale()}, {e_, total});
  if (!scheme_.has_offsets) return result;
  if (vector == 0 || groups_ == 1)
    negated_sum_ = SumOverGroups(row, DType::kF32, layout_.negated_sum_at);
  return Lanes(e_, negated_sum_).MulAdd({e_, offset()}, result);
}

}  // namespace tilejit::cpu
