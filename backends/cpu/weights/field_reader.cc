#include "backends/cpu/weights/field_reader.h"

#include <algorithm>
#include <numeric>

#include "backends/cpu/emit/lanes.h"
#include "backends/cpu/emit/lookup.h"
#include "backends/cpu/emit/scalar_ops.h"

namespace tilejit::cpu {
namespace {

using ir::DType;
using llvm::Value;

constexpr uint32_t kEachByte = 0x01010101;

std::vector<int> Element(const std::vector<Quad>& quads, int index) {
  std::vector<int> values;
  for (const Quad& quad : quads) values.push_back(quad[index]);
  return values;
}

Value* Words(Emitter& e, const std::vector<int>& numbers) {
  return llvm::ConstantDataVector::get(e.getContext(),
                                       std::vector<uint32_t>(numbers.begin(), numbers.end()));
}

Value* Merged(Emitter& e, Value* so_far, Value* bits) {
  return so_far ? e.CreateOr(so_far, bits) : bits;
}

// A grid as words of `per_word` entries, 1 or 2: the first in the low nibbles, the second in the
// high. A nibble of byte j holds an entry's digit j, and then digit j + 4 if it has that many.
std::vector<int32_t> GridWords(const ir::Codebook& grid, int per_word) {
  std::vector<int32_t> words(grid.entries.size() / per_word);
  for (uint32_t index = 0; index < grid.entries.size(); ++index) {
    for (int n = 0; n < grid.digits; ++n) {
      words[index / per_word] |= grid.Digit(index, n)
                                 << (n % 4 * 8 + index % per_word * 4 + n / 4 * grid.digit_bits);
    }
  }
  return words;
}

}  // namespace

// A shift and a mask take the same bits of a word's four bytes.
std::vector<Quad> QuadsOf(const ir::WeightFormat& format, int values) {
  std::vector<int> order(values);
  std::iota(order.begin(), order.end(), 0);
  if (const ir::Number::Part& lowest = format.code.parts[0]; !lowest.codebook) {
    std::ranges::stable_sort(order, {}, [&](int value) {
      const int bit = lowest.field.planes[0].position[value];
      return std::pair(format.WordAt(bit / 8).first_byte, bit % 8);
    });
  }
  std::vector<Quad> quads(values / 4);
  for (int i = 0; i < values; ++i) quads[i / 4][i % 4] = order[i];
  return quads;
}

std::vector<Quad> Shifted(std::vector<Quad> quads, int values) {
  for (Quad& quad : quads) {
    for (int& value : quad) value += values;
  }
  return quads;
}

FieldReader::Place FieldReader::Locate(const ir::BitPlane& plane,
                                       const std::vector<int>& values) const {
  Place place;
  for (int value : values) {
    place.word.push_back(format_.WordAt(plane.position[value] / 8).first_byte);
    place.bit.push_back(plane.position[value] - 8 * place.word.back());
  }
  return place;
}

// Moves each lane's bits from its `from_bits` to `to_bit`, and keeps those of `mask` shifted there.
Value* FieldReader::Extract(Value* words, std::vector<int> from_bits, int to_bit, uint32_t mask) {
  const auto [least, most] = std::ranges::minmax(from_bits);
  if (least < to_bit) {
    std::vector<int> raise = from_bits;
    for (int& bits : raise) bits = std::max(to_bit - bits, 0);
    words = e_.CreateShl(words, Words(e_, raise));
  }
  if (most > to_bit) {
    for (int& bits : from_bits) bits = std::max(bits - to_bit, 0);
    words = e_.CreateLShr(words, Words(e_, from_bits));
  }
  return e_.CreateAnd(words, mask << to_bit);
}

// Sets `to_bit` in each byte of the codes for which its own bit of the lane's word is set.
Value* FieldReader::SetBits(Value* codes, Value* words, const std::vector<Quad>& from_bits,
                            int to_bit) {
  const int count = 4 * static_cast<int>(from_bits.size());
  std::vector<uint8_t> masks(count);
  for (int i = 0; i < count; ++i) masks[i] = 1 << from_bits[i / 4][i % 4] % 8;
  Value* bytes = e_.As(DType::kI8, words);
  bytes = e_.Shuffle(bytes, bytes, count,
                     [&](int i) { return i / 4 * 4 + from_bits[i / 4][i % 4] / 8; });
  Value* mask = llvm::ConstantDataVector::get(e_.getContext(), masks);
  const Lanes clear =
      Lanes(e_, e_.CreateAnd(bytes, mask)).Equals({e_, e_.Zeros(DType::kI8, count)});
  const Lanes so_far(e_, codes ? e_.As(DType::kI8, codes) : e_.Zeros(DType::kI8, count));
  return e_.As(DType::kI32, clear.Select(so_far, so_far.Plus(1 << to_bit)));
}

Value* FieldReader::Once(const ir::BitField& field, const std::vector<int>& values,
                         absl::FunctionRef<Value*()> compute) {
  std::vector<int> positions;
  for (int value : values) positions.push_back(field.planes[0].position[value]);
  Value*& known = known_[{&field, positions}];
  if (!known) known = compute();
  return known;
}

Value* FieldReader::Read(const ir::BitField& field, const std::vector<int>& values) {
  Value* joined = nullptr;
  int to_bit = 0;
  for (const ir::BitPlane& plane : field.planes) {
    const Place place = Locate(plane, values);
    joined =
        Merged(e_, joined, Extract(load_(place.word), place.bit, to_bit, (1 << plane.bits) - 1));
    to_bit += plane.bits;
  }
  return joined;
}

Value* FieldReader::Product(const std::vector<ir::Number>& numbers,
                            const std::vector<int>& values) {
  Value* product = nullptr;
  for (const ir::Number& number : numbers) {
    const ir::BitField& field = number.parts[0].field;
    Value* factor = Once(field, values, [&] {
      return EmitProgram(e_, number.encoding.Decoder(), {Read(field, values)});
    });
    product = product ? e_.CreateFMul(product, factor) : factor;
  }
  return product;
}

ScaleFactors FieldReader::Factors(const std::vector<int>& values) {
  return {Product(format_.scales, values), Product(format_.minimums, values)};
}

// The plane's bits of a quad lie in one word. They are a byte apart, or else are moved one by one.
Value* FieldReader::AddPlane(Value* codes, const ir::BitPlane& plane,
                             const std::vector<Quad>& quads, int to_bit) {
  const Place first = Locate(plane, Element(quads, 0));
  std::vector<Quad> bits(quads.size());
  bool a_byte_apart = true;
  for (size_t lane = 0; lane < quads.size(); ++lane) {
    for (int i = 0; i < 4; ++i) {
      bits[lane][i] = plane.position[quads[lane][i]] - 8 * first.word[lane];
      a_byte_apart &= bits[lane][i] == first.bit[lane] + 8 * i;
    }
  }
  Value* words = load_(first.word);
  if (a_byte_apart) {
    return Merged(e_, codes,
                  Extract(words, first.bit, to_bit, ((1 << plane.bits) - 1) * kEachByte));
  }
  for (int bit = 0; bit < plane.bits; ++bit) {
    codes = SetBits(codes, words, bits, to_bit + bit);
    bits = Shifted(std::move(bits), 1);
  }
  return codes;
}

void FieldReader::LookUpGrid() {
  const ir::Number::Part& part = format_.code.parts[0];
  const ir::Codebook* grid = part.codebook;
  if (!grid || grid->rule != ir::Codebook::Rule::kNone) return;
  if (FitsPermutes(e_.isa(), std::ssize(grid->entries) / 2)) return;
  LlvmValues indices;
  for (int value = 0; value < format_.unit_values(); value += grid->digits) {
    indices.push_back(Read(part.field, std::vector<int>(e_.isa().lanes, value)));
  }
  grid_entries_ = LookUpBatch(e_, GridWords(*grid, 1), indices);
}

// A grid's entry comes as in the low nibbles of GridWords, and signs as all eight bits.
Value* FieldReader::Entry(const ir::Number::Part& part, const std::vector<int>& values) {
  return Once(part.field, values, [&]() -> Value* {
    if (grid_entries_ && &part == &format_.code.parts[0]) {
      const int lanes = e_.isa().lanes, number = values[0] / part.codebook->digits;
      return e_.Load(DType::kI32, lanes, e_.At(grid_entries_, number * lanes * kWordBytes));
    }
    const Lanes index(e_, Read(part.field, values));
    if (part.codebook->rule == ir::Codebook::Rule::kEvenParity) {
      Value* folded = index;
      for (int half : {4, 2, 1}) folded = e_.CreateXor(folded, e_.CreateShl(folded, half));
      // Bit 7 of `folded` is now the parity of the bits below it.
      return index | Lanes(e_, folded).Masked(0x80);
    }
    const Lanes pair(e_, LookUpWords(e_, GridWords(*part.codebook, 2), index.ShiftRight(1)));
    return index.Masked(1).Equals(index.Of(0)).Select(pair, pair.ShiftRight(4));
  });
}

// Codebook::Rule::kTernary, on bytes.
Value* FieldReader::Trits(const ir::Number::Part& part, const std::vector<Quad>& quads) {
  constexpr uint8_t kPowers[] = {1, 3, 9, 27, 81};
  std::vector<uint8_t> powers;
  for (const Quad& quad : quads) {
    for (int value : quad) powers.push_back(kPowers[part.digit[value]]);
  }
  Value* stored = e_.As(DType::kI8, AddPlane(nullptr, part.field.planes[0], quads, 0));
  const Lanes fraction(
      e_, e_.CreateMul(stored, llvm::ConstantDataVector::get(e_.getContext(), powers)));
  const auto reaches = [&](uint8_t bound) {
    return Lanes(e_, e_.CreateICmpUGE(fraction, llvm::ConstantInt::get(stored->getType(), bound)));
  };
  const Lanes low = reaches(86).Select(fraction.Of(1), fraction.Of(0));
  return e_.As(DType::kI32, reaches(171).Select(fraction.Of(2), low));
}

// The values of a quad share one entry, in which they have consecutive digits.
Value* FieldReader::AddDigits(Value* codes, const ir::Number::Part& part,
                              const std::vector<Quad>& quads, int to_bit) {
  const ir::Codebook& book = *part.codebook;
  const uint32_t mask = ((1 << book.digit_bits) - 1) * kEachByte;
  std::vector<int> shifts(quads.size());
  if (book.rule == ir::Codebook::Rule::kTernary) {
    Value* trits = Trits(part, quads);
    return Merged(e_, codes, to_bit == 0 ? trits : e_.CreateShl(trits, to_bit));
  }
  Value* entry = Entry(part, Element(quads, 0));
  if (book.rule == ir::Codebook::Rule::kEvenParity) {
    std::vector<Quad> digits = quads;
    for (Quad& quad : digits) {
      for (int& value : quad) value = part.digit[value];
    }
    return SetBits(codes, entry, digits, to_bit);
  }
  for (size_t i = 0; i < quads.size(); ++i)
    shifts[i] = part.digit[quads[i][0]] / 4 * book.digit_bits;
  return Merged(e_, codes, Extract(entry, shifts, to_bit, mask));
}

Value* FieldReader::Codes(const std::vector<Quad>& quads, int bias) {
  Value* codes = nullptr;
  int to_bit = 0;
  for (const ir::Number::Part& part : format_.code.parts) {
    if (part.codebook) {
      codes = AddDigits(codes, part, quads, to_bit);
      to_bit += part.bits();
      continue;
    }
    for (const ir::BitPlane& plane : part.field.planes) {
      codes = AddPlane(codes, plane, quads, to_bit);
      to_bit += plane.bits;
    }
  }
  const ir::Encoding& encoding = format_.code.encoding;
  const Lanes bytes(e_, e_.As(DType::kI8, codes));
  if (encoding.kind == ir::Encoding::kLevels) {
    std::vector<uint8_t> table;
    for (int level : encoding.levels) table.push_back(level + bias);
    return e_.As(DType::kI32, LookUpBytes(e_, table, bytes));
  }
  const auto excess = static_cast<int8_t>(bias - static_cast<int>(encoding.zero));
  return excess == 0 ? codes : e_.As(DType::kI32, bytes.Plus(excess));
}

Value* CodesToFloats(Emitter& e, const ir::WeightFormat& format, Value* extended_bytes) {
  if (format.has_integer_codes()) return Lanes(e, extended_bytes).ToFloat();
  return EmitProgram(e, format.code.encoding.Decoder(), {extended_bytes});
}

ScaleFactors WithUnit(Emitter& e, const ir::WeightFormat& format, ScaleFactors factors, int lanes) {
  const float unit = format.code.encoding.unit;
  if (unit == 1 || !format.has_integer_codes()) return factors;
  Value* units = llvm::ConstantFP::get(e.VectorOf(DType::kF32, lanes), unit);
  factors.scale = factors.scale ? e.CreateFMul(factors.scale, units) : units;
  return factors;
}

}  // namespace tilejit::cpu
