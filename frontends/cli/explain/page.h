#pragma once

#include <string>

#include "absl/strings/string_view.h"

#include "frontends/cli/explain/report.h"

namespace tilejit::explain {

// One HTML file that loads nothing else. Users' text is in it only as JSON strings.
std::string MakePage(const Report& report);

// Whether MakePage made this text.
bool IsPage(absl::string_view text);

}  // namespace tilejit::explain
