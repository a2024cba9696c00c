#include "ir/formats/packing.h"

#include "ir/formats/weight_format.h"

namespace tilejit::ir {

bool Packing::Divides(DType dtype, int64_t values) const {
  if (!IsQuantized(dtype)) return depth > 0 && values % depth == 0;
  return depth == kQuantizedDepth && values % FormatOf(dtype).unit_values() == 0;
}

PanelOrder::PanelOrder(Packing packing, DType dtype) : rows_(packing.rows) {
  if (!IsQuantized(dtype)) {
    period_ = int64_t{packing.depth} * ByteSize(dtype);
    runs_ = {{0, period_}};
    return;
  }
  const WeightFormat& format = FormatOf(dtype);
  period_ = format.unit_bytes();
  for (int byte = 0; byte < period_; byte += format.WordAt(byte).bytes) {
    runs_.emplace_back(byte, format.WordAt(byte).bytes);
  }
}

}  // namespace tilejit::ir
