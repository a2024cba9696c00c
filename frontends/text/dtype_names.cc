#include "frontends/text/dtype_names.h"

#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

#include "ir/support/suggest.h"

namespace tilejit::text {
namespace {

std::string Shorten(absl::string_view name) {
  return absl::StrReplaceAll(absl::AsciiStrToLower(name),
                             {{"float", "f"}, {"fp", "f"}, {"uint", "u"}, {"int", "i"}});
}

}  // namespace

std::optional<ir::DType> FindDType(absl::string_view name) {
  const std::optional<ir::DType> exact = ir::ParseDType(absl::AsciiStrToLower(name));
  return exact ? exact : ir::ParseDType(Shorten(name));
}

std::string UnknownDTypeMessage(absl::string_view name) {
  if (Shorten(name) == "f64" || name == "double") {
    return "there is no 64-bit float type; use f32";
  }
  std::vector<absl::string_view> known;
  for (ir::DType dtype : ir::kPlainDTypes) known.push_back(ir::Name(dtype));
  for (ir::DType dtype : ir::QuantizedDTypes()) known.push_back(ir::Name(dtype));
  return absl::StrCat("unknown type '", name, "' (the types are ", absl::StrJoin(known, ", "), ")",
                      ir::DidYouMean(name, known));
}

}  // namespace tilejit::text
