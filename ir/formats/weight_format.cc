#include "ir/formats/weight_format.h"

namespace tilejit::ir {

int WeightFormat::GroupValues() const {
  for (const std::vector<Number>* factors : {&scales, &minimums}) {
    for (const Number& factor : *factors) {
      const auto& position = factor.parts[0].field.planes[0].position;
      if (position[0] != position[kLeastScaleGroup]) return kLeastScaleGroup;
    }
  }
  return kActivationGroup;
}

std::pair<int, int> WeightFormat::CodeRange() const {
  const Encoding& encoding = code.encoding;
  if (encoding.kind == Encoding::kSigned) return {INT8_MIN, INT8_MAX};
  if (encoding.kind == Encoding::kLevels) {
    return {std::ranges::min(encoding.levels), std::ranges::max(encoding.levels)};
  }
  const int zero = static_cast<int>(encoding.zero);
  return {-zero, (1 << code.bits()) - 1 - zero};
}

WeightFormat::Word WeightFormat::WordAt(int byte) const {
  constexpr int kWordBytes = 4;
  const int left_over = unit_bytes() % kWordBytes;
  const bool leads = left_over > 0 && scales[0].parts[0].field.planes[0].position[0] == 0;
  const int head = leads ? left_over : 0;
  if (byte < head) return {0, head};
  const int first = byte - (byte - head) % kWordBytes;
  return {first, std::min(kWordBytes, unit_bytes() - first)};
}

}  // namespace tilejit::ir
