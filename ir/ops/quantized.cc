// What the ops that read quantized tensors share.

#include "ir/formats/weight_format.h"
#include "ir/ops/families.h"

namespace tilejit::ir {

absl::StatusOr<int64_t> QuantizedDepth(Expansion& call, const Tensor& w) {
  if (w.dtype == DType::kE8M0) return BadInput("e8m0 is a type for scales; pass it as w_scale");
  TJ_ASSIGN_OR_RETURN(const int64_t values, call.Static(w.shape().back()));
  if (values % kActivationGroup == 0) return values;
  return BadInput("the rows of a quantized weight must hold a multiple of ", kActivationGroup,
                  " values; pad them");
}

absl::StatusOr<Tensor> Dequantized(Expansion& call, const Tensor& x) {
  if (!IsQuantized(x.dtype)) return x;
  TJ_RETURN_IF_ERROR(QuantizedDepth(call, x).status());
  return Tensor{x.held.Apply(primitive::Dequantize{{x.dtype}}, {}, DType::kF32, x.shape()),
                DType::kF32};
}

}  // namespace tilejit::ir
