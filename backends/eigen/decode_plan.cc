#include "backends/eigen/decode_plan.h"

#include <map>

namespace tilejit::eigen {
namespace {

using Step = DecodePlan::Step;

// Whether the fields of an octet of values are this many bits apart.
bool AreSpaced(const ir::BitPlane& plane, int first, int bits) {
  for (int i = 1; i < DecodePlan::kOctet; ++i) {
    if (plane.position[first + i] != plane.position[first] + i * bits) return false;
  }
  return true;
}

std::vector<Step> StepsOf(const ir::Number::Part& part, int value, int to_bit) {
  Step whole{Step::kEach, value, 0, 0, part.bits(), to_bit, &part};
  if (part.codebook) {
    if (DecodePlan::kOctet % part.codebook->digits == 0) whole.kind = Step::kGrid;
    return {whole};
  }
  std::vector<Step> steps;
  for (const ir::BitPlane& plane : part.field.planes) {
    const int byte = plane.position[value] / 8, shift = plane.position[value] % 8;
    const bool in_bytes = AreSpaced(plane, value, 8);
    if (!in_bytes && !(shift == 0 && AreSpaced(plane, value, plane.bits))) return {whole};
    steps.push_back(
        {in_bytes ? Step::kBytes : Step::kSerial, value, byte, shift, plane.bits, to_bit});
    to_bit += plane.bits;
  }
  return steps;
}

DecodePlan PlanOf(const ir::WeightFormat& format) {
  DecodePlan plan{&format, format.GroupValues()};
  int to_bit = 0;
  for (const ir::Number::Part& part : format.code.parts) {
    for (int value = 0; value < format.unit_values(); value += DecodePlan::kOctet) {
      for (const Step& step : StepsOf(part, value, to_bit)) plan.steps.push_back(step);
    }
    to_bit += part.bits();
  }
  const ir::Encoding& encoding = format.code.encoding;
  if (encoding.kind == ir::Encoding::kUnsigned || encoding.kind == ir::Encoding::kSigned)
    return plan;
  for (uint32_t code = 0; code < 1u << to_bit; ++code) plan.values.push_back(encoding.Decode(code));
  return plan;
}

}  // namespace

const DecodePlan& DecodePlan::For(ir::DType format) {
  static const auto& plans = *[] {
    auto* all =
        new std::map<ir::DType, DecodePlan>{{ir::DType::kI8, PlanOf(FormatOf(ir::DType::kI8))}};
    for (ir::DType dtype : ir::QuantizedDTypes()) all->emplace(dtype, PlanOf(FormatOf(dtype)));
    return all;
  }();
  return plans.at(format);
}

}  // namespace tilejit::eigen
