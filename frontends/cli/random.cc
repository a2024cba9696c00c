#include "frontends/cli/random.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "frontends/cli/elements.h"

namespace tilejit::cli {
namespace {

// A tensor's first elements are drawn one by one. The rest is short runs copied from random places
// among those, which fills gigabytes at the speed of memory. In a quantized type, a block is an
// element.
constexpr int64_t kDrawnElements = 1 << 20;
constexpr int64_t kRunElements = 128;

}  // namespace

RandomSource::RandomSource(uint64_t seed, absl::string_view name, Distribution distribution)
    : distribution_(distribution) {
  std::vector<uint32_t> words = {static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32)};
  words.insert(words.end(), name.begin(), name.end());
  std::seed_seq sequence(words.begin(), words.end());
  bits_.seed(sequence);
}

void RandomSource::Fill(ir::DType dtype, int64_t count, char* data) {
  const int64_t bytes = ir::ByteSize(dtype);
  count /= ir::BlockValues(dtype);
  // Scales are drawn from a positive range, and weights from one that is centred on 0.
  const bool are_scales =
      ir::IsScaleType(dtype) && (dtype == ir::DType::kE8M0 || distribution_.low > 0);
  blocks_.reset();
  if (ir::IsQuantized(dtype) && !are_scales) blocks_.emplace(dtype);
  const int64_t drawn = std::min(count, kDrawnElements);
  for (int64_t i = 0; i < drawn; ++i) DrawElement(dtype, data + i * bytes);
  for (int64_t i = drawn; i < count; i += kRunElements) {
    const int64_t from = bits_() % (kDrawnElements - kRunElements);
    std::copy_n(data + from * bytes, std::min(kRunElements, count - i) * bytes, data + i * bytes);
  }
}

void RandomSource::DrawElement(ir::DType dtype, char* to) {
  const auto [low, high] = distribution_;
  if (blocks_) return blocks_->Draw(high / std::numbers::sqrt3, bits_, to);
  // Unlike the standard's distributions, this gives the same values with every library.
  const double offset = (high - low) * (bits_() >> 11) * 0x1p-53;
  if (ir::IsQuantized(dtype)) {
    *to = static_cast<char>(NearestBits(ir::FormatOf(dtype).code.encoding, low + offset));
  } else {
    StoreElement(low + (ir::IsFloat(dtype) ? offset : std::floor(offset)), dtype, to);
  }
}

}  // namespace tilejit::cli
