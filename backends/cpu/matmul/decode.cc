#include "backends/cpu/matmul/decode.h"

#include "absl/strings/str_cat.h"

#include "backends/cpu/emit/lanes.h"
#include "backends/cpu/emit/scalar_ops.h"
#include "backends/cpu/matmul/instructions.h"
#include "backends/cpu/matmul/transpose.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using ir::kGroupValues;
using ir::WeightFormat;
using llvm::Value;

constexpr int kHalfGroup = kGroupValues / 2;

// Twice each E2M1 value, plus Scheme::bias.
constexpr std::array<uint8_t, 16> kE2M1Bytes = {12, 13, 14, 15, 16, 18, 20, 24,
                                                12, 11, 10, 9,  8,  6,  4,  0};

// A vector that holds `value(group)` in `lanes` lanes for each group.
Value* PerGroup(Emitter& e, const std::vector<int>& groups, int lanes,
                absl::FunctionRef<int(int)> value) {
  std::vector<uint32_t> numbers;
  for (int group : groups) numbers.insert(numbers.end(), lanes, value(group));
  return llvm::ConstantDataVector::get(e.getContext(), numbers);
}

// Where the first or the second 16 bytes that hold a group's codes start in its block.
int CodesAt(const WeightFormat& format, int group, int half) {
  const bool shared = format.nibble_span == kGroupValues;
  return format.codes_at + (shared ? group / 2 * kGroupValues : 0) + half * kHalfGroup;
}

// Calls `use(half, i, codes)` with 16 codes a group, a byte each. `load(half)` gives vectors of
// stored words, whose lanes are shared evenly among the groups.
void UnpackCodes(Emitter& e, const Scheme& scheme, const std::vector<int>& groups,
                 absl::FunctionRef<LlvmValues(int)> load,
                 absl::FunctionRef<void(int, int, Value*)> use) {
  const WeightFormat& format = *scheme.format;
  const auto nibbles = [&](Value* words, absl::FunctionRef<int(int)> shift) -> Value* {
    Value* shifts = PerGroup(e, groups, LaneCount(words) / groups.size(), shift);
    Value* codes = Lanes(e, e.CreateLShr(words, shifts)).Masked(0x0F0F0F0F);
    if (format.code != WeightFormat::Code::kE2M1) return codes;
    return e.As(DType::kI32, LookUpBytes(e, e.As(DType::kI8, codes), kE2M1Bytes));
  };
  if (format.nibble_span != 0 && format.nibble_span != kGroupValues) {
    for (const auto [i, words] : llvm::enumerate(load(0))) {
      for (int half = 0; half < 2; ++half)
        use(half, i, nibbles(words, [half](int) { return 4 * half; }));
    }
    return;
  }
  // Whole bytes; or two groups share 32 bytes, a half of each byte to each.
  for (int half = 0; half < 2; ++half) {
    for (const auto [i, words] : llvm::enumerate(load(half))) {
      use(half, i,
          format.nibble_span == 0 ? e.CreateXor(words, scheme.bias * 0x01010101u)
                                  : nibbles(words, [](int group) { return group % 2 * 4; }));
    }
  }
}

// The depth, within its group, of byte `position` of the two halves that UnpackCodes gives.
int DepthOfCode(const Scheme& scheme, int position) {
  if (scheme.format->nibble_span != 1) return position;
  return position % kHalfGroup * 2 + position / kHalfGroup;
}

Lanes FromE8M0(Lanes bytes) {
  // 2^-127 is subnormal.
  return bytes.ShiftLeft(23).AtLeast(1 << 22).FromBits();
}

Value* FromE4M3(Emitter& e, Value* bytes) {
  const Lanes wide(e, EmitCast(e, bytes, DType::kI8, DType::kI16));
  const Lanes half = wide.ShiftLeft(7).Masked(~0x4000);
  // Only a magnitude of all ones carries into the exponent's top bit, and so makes a NaN.
  const Lanes nan = half.Plus(0x80).Masked(0x4000);
  return EmitCast(e, half | nan, DType::kF16, DType::kF32);
}

}  // namespace

Weights Weights::Part(Emitter& e, Value* first_row, Value* row_count) const {
  Weights part{rows.From(e, first_row), row_count, depth, scales};
  if (scales) part.scales->first_row = e.CreateAdd(scales->first_row, first_row);
  return part;
}

std::string Weights::ScalesName() const {
  if (!scales) return "";
  return absl::StrCat(".", Name(scales->dtype), ".", scales->block_rows, "x", scales->block_groups);
}

std::vector<Value**> Weights::Fields() {
  std::vector<Value**> fields = {&rows.base, &rows.pitch, &count, &depth};
  if (scales) {
    fields.insert(fields.end(), {&scales->rows.base, &scales->rows.pitch, &scales->step,
                                 &scales->first_row, &scales->first_group});
  }
  return fields;
}

WeightRow::WeightRow(Emitter& e, const Scheme& scheme, const Weights& weights, Value* row)
    : e_(e), scheme_(scheme), weights_(weights) {
  row = e.Min(row, e.Add(weights.count, -1));
  start_ = weights.rows.Row(e, row);
  if (const auto& scales = weights.scales) {
    scales_ = scales->rows.Row(e, e.Div(e.CreateAdd(scales->first_row, row), scales->block_rows));
  }
}

// Blocks at constant distances get addresses at constant distances, which LoadPermuted needs.
LlvmValues WeightRow::Blocks(Value* first, int count) const {
  LlvmValues blocks = {Block(first)};
  while (std::ssize(blocks) < count) blocks.push_back(e_.At(blocks.back(), scheme_.block_bytes()));
  return blocks;
}

Value* WeightRow::Block(Value* block) const { return e_.At(start_, block, scheme_.block_bytes()); }

Value* WeightRow::ScalesOf(Value* block, Value* start) const {
  if (scheme_.format->scale != WeightFormat::Scale::kSeparate) return start;
  const auto& scales = weights_.scales;
  if (!scales) return nullptr;
  Value* column = e_.Div(e_.CreateAdd(scales->first_group, block), scales->block_groups);
  return Rows{scales_, scales->step}.Row(e_, column);
}

Value* ToElements(Emitter& e, const Scheme& scheme, Value* elements) {
  const Lanes converted(e, EmitCast(e, elements, scheme.weight, scheme.right));
  return scheme.bias == 0 ? converted : converted.Plus(-scheme.bias);
}

Value* ToWords(Emitter& e, const Scheme& scheme, Value* elements) {
  return e.As(WordType(scheme.right), ToElements(e, scheme, elements));
}

// To become i16, a vector of bytes is split into its even and its odd ones.
void ReadCodes(Emitter& e, const Scheme& scheme, const LlvmValues& blocks,
               const std::vector<int>& groups, absl::FunctionRef<void(int, Value*)> use) {
  const int count = blocks.size() * 4 / e.isa().lanes;
  const auto load = [&](int half) {
    const auto starts = [&](int offset) {
      LlvmValues pointers;
      for (const auto [block, group] : llvm::zip(blocks, groups)) {
        pointers.push_back(e.At(block, CodesAt(*scheme.format, group, half) + offset));
      }
      return pointers;
    };
    LlvmValues vectors;
    for (int offset = 0; offset < kHalfGroup; offset += kHalfGroup / count) {
      if (Value* codes = LoadPermuted(e, starts(offset), kHalfGroup / count))
        vectors.push_back(e.As(DType::kI32, codes));
    }
    if (std::ssize(vectors) == count) return vectors;
    return LoadTransposed(e, starts(0), e.isa().lanes);
  };
  UnpackCodes(e, scheme, groups, load, [&](int half, int i, Value* codes) {
    if (scheme.right == DType::kI8) return use(half * count + i, codes);
    const Lanes pairs(e, e.As(DType::kI16, codes));
    use(2 * half * count + i, e.As(DType::kI32, pairs.ShiftLeft(8)));
    use((2 * half + 1) * count + i, e.As(DType::kI32, pairs.Masked(~0xFF)));
  });
}

int DepthOfElement(const Scheme& scheme, int position) {
  if (scheme.right == DType::kI8) return DepthOfCode(scheme, position);
  const int within = position % kHalfGroup;
  return DepthOfCode(scheme, position - within + within % 8 * 2 + within / 8);
}

ScaleReader::ScaleReader(Emitter& e, const Scheme& scheme, const Weights& weights,
                         LlvmValues addresses)
    : e_(e), scheme_(scheme), weights_(weights), addresses_(std::move(addresses)) {}

Value* ScaleReader::Gather(DType dtype, int offset) {
  LlvmValues sources = addresses_;
  for (Value*& source : sources) source = e_.At(source, offset);
  if (Value* all = LoadPermuted(e_, sources, ByteSize(dtype))) return e_.As(dtype, all);
  Value* vector = llvm::PoisonValue::get(e_.VectorOf(dtype, sources.size()));
  for (size_t lane = 0; lane < sources.size(); ++lane) {
    Value* element =
        e_.CreateAlignedLoad(vector->getType()->getScalarType(), sources[lane], llvm::Align(1));
    vector = e_.CreateInsertElement(vector, element, lane);
  }
  return vector;
}

Value* ScaleReader::ReadSingle(DType dtype) {
  if (dtype != DType::kU8) return EmitCast(e_, Gather(dtype, 0), dtype, DType::kF32);
  return FromE8M0({e_, EmitCast(e_, Gather(dtype, 0), dtype, DType::kI32)});
}

// The 12 bytes after the two f16 are three words. The first two hold the scales' and the offsets'
// multipliers of groups 0 to 3, and above each, the top two bits of a later group's. The third
// holds the later groups' low four bits.
ScaleReader::Factors ScaleReader::Multipliers(int half) {
  const auto read = [&](int which) {
    const Lanes word(e_, Gather(DType::kI32, 4 + 4 * which));
    if (half == 0) return word.Masked(0x3F3F3F3F);
    const Lanes low = Lanes(e_, Gather(DType::kI32, 12)).ShiftRight(4 * which);
    return low.Masked(0x0F0F0F0F) | word.ShiftRight(2).Masked(0x30303030);
  };
  if (!multipliers_[half]) multipliers_[half] = {read(0), read(1)};
  return *multipliers_[half];
}

ScaleReader::Factors ScaleReader::ReadSixBit(const std::vector<int>& groups) {
  const auto unit = [&](int at) {
    return EmitCast(e_, Gather(DType::kF16, at), DType::kF16, DType::kF32);
  };
  if (!units_) units_ = {unit(0), unit(2)};
  const Factors first = Multipliers(groups.front() / 4);
  const Factors last = Multipliers(groups.back() / 4);
  const int lanes = groups.size();
  Value* shifts = PerGroup(e_, groups, 1, [](int group) { return group % 4 * 8; });
  const auto factor = [&](Value* Factors::* which) -> Value* {
    Value* bytes = e_.Shuffle(first.*which, last.*which, lanes,
                              [&](int lane) { return groups[lane] / 4 * lanes + lane; });
    return Lanes(e_, e_.CreateLShr(bytes, shifts)).Masked(0xFF).ToFloat() *
           Lanes(e_, *units_.*which);
  };
  return {factor(&Factors::scale), factor(&Factors::offset)};
}

ScaleReader::Factors ScaleReader::Read(const std::vector<int>& groups) {
  Value* scale = llvm::ConstantFP::get(e_.VectorOf(DType::kF32, addresses_.size()), 1);
  switch (scheme_.format->scale) {
    case WeightFormat::Scale::kSixBit:
      return ReadSixBit(groups);
    case WeightFormat::Scale::kF16:
      scale = ReadSingle(DType::kF16);
      break;
    case WeightFormat::Scale::kE8M0:
      scale = ReadSingle(DType::kU8);
      break;
    case WeightFormat::Scale::kSeparate:
      if (weights_.scales) scale = ReadSingle(weights_.scales->dtype);
      break;
  }
  return {scheme_.unit == 1 ? scale : Lanes(e_, scale).Times(scheme_.unit)};
}

void DecodeBlock(Emitter& e, const Scheme& scheme, const Weights& weights, const WeightRow& row,
                 Value* block, absl::FunctionRef<void(int, Value*)> use) {
  std::array<int, kGroupValues> position_of{};
  for (int position = 0; position < kGroupValues; ++position) {
    position_of[DepthOfCode(scheme, position)] = position;
  }
  Value* start = row.Block(block);
  ScaleReader scales(e, scheme, weights, {row.ScalesOf(block, start)});
  for (int group = 0; group < scheme.groups_per_block(); ++group) {
    Value* bytes = nullptr;
    if (scheme.format->nibble_span == 0) {
      bytes = e.Load(DType::kI8, kGroupValues, e.At(start, scheme.format->codes_at));
    } else {
      std::array<Value*, 2> halves{};
      const auto load = [&](int half) {
        return LlvmValues{e.Load(DType::kI32, kHalfGroup / kWordBytes,
                                 e.At(start, CodesAt(*scheme.format, group, half)))};
      };
      UnpackCodes(e, scheme, {group}, load,
                  [&](int half, int, Value* codes) { halves[half] = e.As(DType::kI8, codes); });
      bytes = e.Shuffle(halves[0], halves[1], kGroupValues,
                        [&](int depth) { return position_of[depth]; });
    }
    const Lanes codes(e,
                      scheme.format->has_integer_codes()
                          ? EmitCast(e, Lanes(e, bytes).Plus(-scheme.bias), DType::kI8, DType::kF32)
                          : FromE4M3(e, bytes));
    const auto [scale, offset] = scales.Read({group});
    const auto repeated = [&](Value* single) { return Lanes(e, e.Repeat(single, kGroupValues)); };
    use(group, offset ? codes.MulAdd(repeated(scale), repeated(e.CreateFNeg(offset)))
                      : codes * repeated(scale));
  }
}

}  // namespace tilejit::cpu
