#include "engine/tensor.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "ir/graph/primitives.h"

namespace tilejit::engine {

std::string ToString(const Extents& extents) {
  return absl::StrCat("[", absl::StrJoin(extents, ", "), "]");
}

Extents Evaluate(const ir::Shape& shape, absl::Span<const int64_t> symbols) {
  Extents extents;
  for (const ir::Dim& size : shape) extents.push_back(size.Evaluate(symbols));
  return extents;
}

TensorType TypeOf(const ir::Parameter& parameter, absl::Span<const int64_t> symbols) {
  TensorType type{parameter.format.value_or(parameter.dtype), Evaluate(parameter.shape, symbols)};
  if (parameter.format) {
    type.shape.back() = type.shape.back() / ByteSize(type.dtype) * BlockValues(type.dtype);
  }
  return type;
}

}  // namespace tilejit::engine
