#include <bit>
#include <cstring>

#include "backends/eigen/kernels/loops.h"

namespace tilejit::eigen::loops {
namespace {

using Step = DecodePlan::Step;

static_assert(std::endian::native == std::endian::little);
constexpr int kOctet = DecodePlan::kOctet;
constexpr int kUnitGroups = QuantizedRun::kMostValues / ir::kLeastScaleGroup;

template <typename Word>
Word WordAt(const uint8_t* bytes) {
  Word word;
  std::memcpy(&word, bytes, sizeof word);
  return word;
}

// Eight adjacent fields, each to a byte of its own.
uint64_t Spread(uint64_t fields, int bits) {
  const auto low = [bits](int count, uint64_t each) { return ((1ULL << count * bits) - 1) * each; };
  fields = (fields | fields << (32 - 4 * bits)) & low(4, 0x0000000100000001);
  fields = (fields | fields << (16 - 2 * bits)) & low(2, 0x0001000100010001);
  return (fields | fields << (8 - bits)) & low(1, 0x0101010101010101);
}

uint64_t FromGrid(const Step& step, const uint8_t* block) {
  const ir::Codebook& grid = *step.part->codebook;
  uint64_t digits = 0;
  for (int i = 0; i < kOctet; i += grid.digits) {
    digits |= uint64_t{grid.entries[step.part->field.Read(block, step.value + i)]} << i * step.bits;
  }
  return Spread(digits, step.bits);
}

uint64_t OneByOne(const Step& step, const uint8_t* block) {
  uint64_t codes = 0;
  for (int i = 0; i < kOctet; ++i)
    codes |= uint64_t{step.part->Read(block, step.value + i)} << 8 * i;
  return codes;
}

// Each step runs over all the units before the next does, so its constants stay in registers.
void UnpackCodes(const QuantizedRun& run, uint64_t* octets) {
  const ir::WeightFormat& format = *run.plan->format;
  const int bytes = format.unit_bytes(), stride = format.unit_values() / kOctet;
  const int64_t count = run.count / kOctet;
  std::fill_n(octets, count, 0);
  for (const Step step : run.plan->steps) {
    const auto for_each_unit = [&](auto read) {
      const uint8_t* block = run.bytes;
      for (int64_t i = step.value / kOctet; i < count; i += stride, block += bytes) {
        octets[i] |= read(block) << step.to_bit;
      }
    };
    const auto serial = [&]<typename Word>(Word) {
      for_each_unit([&](const uint8_t* block) {
        return Spread(WordAt<Word>(block + step.byte), sizeof(Word));
      });
    };
    const uint64_t mask = ((1 << step.bits) - 1) * 0x0101010101010101;
    switch (step.kind) {
      case Step::kBytes:
        for_each_unit([&](const uint8_t* block) {
          return WordAt<uint64_t>(block + step.byte) >> step.shift & mask;
        });
        break;
      case Step::kSerial:
        WithBits(step.bits, serial);
        break;
      case Step::kGrid:
        for_each_unit([&](const uint8_t* block) { return FromGrid(step, block); });
        break;
      case Step::kEach:
        for_each_unit([&](const uint8_t* block) { return OneByOne(step, block); });
    }
  }
}

// The product of some of a block's numbers, for each group of the run.
void ReadFactors(const QuantizedRun& run, const std::vector<ir::Number>& numbers, float* factors) {
  const ir::WeightFormat& format = *run.plan->format;
  const int unit = format.unit_values(), group = run.plan->group_values,
            bytes = format.unit_bytes();
  std::fill_n(factors, run.count / group, 1.0F);
  for (const ir::Number& number : numbers) {
    const auto& position = number.parts[0].field.planes[0].position;
    const uint8_t* block = run.bytes;
    float* next = factors;
    for (int64_t first = 0; first < run.count; first += unit, block += bytes) {
      float factor = 0;
      for (int value = 0; value < unit; value += group) {
        if (value == 0 || position[value] != position[0]) factor = number.Decode(block, value);
        *next++ *= factor;
      }
    }
  }
}

template <typename ValueOfCode>
void ScaleCodes(const QuantizedRun& run, const uint8_t* codes, float* out, ValueOfCode value_of) {
  const ir::WeightFormat& format = *run.plan->format;
  constexpr int kLeast = ir::kLeastScaleGroup;
  float scales[kUnitGroups], minimums[kUnitGroups];
  const int shift = run.scales || run.plan->group_values == kLeast ? 0 : 1;
  if (!run.scales) ReadFactors(run, format.scales, scales);
  if (!format.minimums.empty()) ReadFactors(run, format.minimums, minimums);
  for (int64_t i = 0; i < run.count / kLeast; ++i) {
    const float scale = (run.scales ? run.scales : scales)[i >> shift];
    const float zero = run.zeros ? run.zeros[i] : 0;
    const float minimum = format.minimums.empty() ? 0 : minimums[i >> shift];
    const auto decode = [&](uint8_t code) { return (value_of(code) - zero) * scale - minimum; };
    Transform<float>(out + i * kLeast, kLeast, decode, codes + i * kLeast);
  }
}

}  // namespace

void Dequantize(const QuantizedRun& run, float* out) {
  uint64_t octets[QuantizedRun::kMostValues / kOctet];
  UnpackCodes(run, octets);
  const auto* codes = reinterpret_cast<const uint8_t*>(octets);
  const ir::Encoding& encoding = run.plan->format->code.encoding;
  if (const float* values = run.plan->values.data(); !run.plan->values.empty()) {
    return ScaleCodes(run, codes, out, [values](uint8_t code) { return values[code]; });
  }
  // Flipping the sign bit makes a signed byte an unsigned one whose zero is 128.
  const int flip = encoding.kind == ir::Encoding::kSigned ? 128 : 0;
  const int zero = flip + static_cast<int>(encoding.zero);
  ScaleCodes(run, codes, out,
             [=](uint8_t code) { return static_cast<float>((code ^ flip) - zero); });
}

}  // namespace tilejit::eigen::loops
