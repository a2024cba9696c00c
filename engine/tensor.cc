#include "engine/tensor.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tilejit::engine {

std::string ToString(const Extents& extents) {
  return absl::StrCat("[", absl::StrJoin(extents, ", "), "]");
}

Extents Evaluate(const ir::Shape& shape, absl::Span<const int64_t> symbols) {
  Extents extents;
  for (const ir::Dim& size : shape) extents.push_back(size.Evaluate(symbols));
  return extents;
}

}  // namespace tilejit::engine
