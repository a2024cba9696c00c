#pragma once

#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace tilejit::ir {

// "; did you mean 'softmax'?" if one of `known` is a near miss of `word`, else nothing.
std::string DidYouMean(absl::string_view word, const std::vector<absl::string_view>& known);

}  // namespace tilejit::ir
