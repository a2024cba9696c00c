#include "frontends/cli/random_blocks.h"

#include <algorithm>
#include <cmath>

#include "frontends/cli/elements.h"

namespace tilejit::cli {
namespace {

// The product of the integers among `numbers`, which all but the first are.
double IntegerFactor(const std::vector<ir::Number>& numbers, const uint8_t* block, int value) {
  double product = 1;
  for (size_t i = 1; i < numbers.size(); ++i) product *= numbers[i].Decode(block, value);
  return product;
}

void WriteFloat(const ir::Number& number, double value, int block_values, uint8_t* block) {
  const uint32_t bits = NearestBits(number.encoding, value);
  const ir::BitField& field = number.parts[0].field;
  const auto& position = field.planes[0].position;
  for (int first = 0; first < block_values; first += ir::kLeastScaleGroup) {
    if (first == 0 || position[first] != position[0]) field.Write(block, first, bits);
  }
}

}  // namespace

uint32_t NearestBits(const ir::Encoding& encoding, double number) {
  if (encoding.kind == ir::Encoding::kF16) {
    uint16_t bits;
    StoreElement(number / encoding.unit, ir::DType::kF16, &bits);
    return bits;
  }
  // The other floats are bytes that grow with the number, from the least positive one.
  uint32_t low = encoding.kind == ir::Encoding::kE8M0 ? 0 : 1;
  uint32_t high = encoding.kind == ir::Encoding::kE8M0 ? 254 : 126;
  while (high - low > 1) {
    const uint32_t middle = (low + high) / 2;
    (encoding.Decode(middle) < number ? low : high) = middle;
  }
  return number * number < double{encoding.Decode(low)} * encoding.Decode(high) ? low : high;
}

BlockSource::BlockSource(ir::DType dtype) : format_(FormatOf(dtype)) {
  constexpr int kSampleValues = 1 << 13;
  std::mt19937_64 bits;
  std::vector<uint8_t> block(format_.block_bytes);
  std::vector<std::pair<double, double>> samples;  // The scaled code, and the minimum.
  double codes = 0, minimums = 0;
  for (int i = 0; i < kSampleValues; ++i) {
    const int value = i % format_.block_values;
    if (value == 0) DrawBits(bits, block.data());
    samples.emplace_back(format_.code.Decode(block.data(), value) *
                             IntegerFactor(format_.scales, block.data(), value),
                         IntegerFactor(format_.minimums, block.data(), value));
    codes += samples.back().first;
    minimums += samples.back().second;
  }
  if (!format_.minimums.empty()) minimum_for_scale_ = codes / minimums;
  double squares = 0;
  for (const auto& [code, minimum] : samples)
    squares += std::pow(code - minimum * minimum_for_scale_, 2);
  gain_ = std::sqrt(squares / kSampleValues);
}

void BlockSource::DrawBits(std::mt19937_64& bits, uint8_t* block) const {
  do {
    std::generate_n(block, format_.block_bytes, [&] { return static_cast<uint8_t>(bits()); });
  } while (!format_.has_integer_codes() && std::isnan(format_.code.Decode(block, 0)));
}

void BlockSource::Draw(double deviation, std::mt19937_64& bits, char* block) const {
  auto* const bytes = reinterpret_cast<uint8_t*>(block);
  DrawBits(bits, bytes);
  if (format_.has_separate_scales()) return;
  // Some types' codes are not centred on 0, so a scale that can takes either sign.
  const bool negates = format_.scales[0].encoding.kind == ir::Encoding::kF16 && bits() % 2;
  const double scale = (negates ? -deviation : deviation) / gain_;
  WriteFloat(format_.scales[0], scale, format_.block_values, bytes);
  if (format_.minimums.empty()) return;
  WriteFloat(format_.minimums[0], scale * minimum_for_scale_, format_.block_values, bytes);
}

}  // namespace tilejit::cli
