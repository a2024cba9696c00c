#pragma once

#include <algorithm>
#include <ostream>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"

#include "ir/types/dim.h"
#include "tests/conformance/harness/targets.h"

// What the tests of weight formats share.
namespace tilejit::conformance {

// A weight's type, with its separate scales and zero points if it has any.
struct FormatCase {
  std::string name() const {
    if (scale_type.empty()) return type;
    return absl::StrCat(type, "_", scale_type, "_by_", block_values, zero_type.empty() ? "" : "_",
                        zero_type);
  }
  bool has_integer_codes() const { return type != "e4m3"; }

  std::string type;
  std::string scale_type;
  int block_rows = 0;
  int block_values = 0;
  std::string zero_type;
};

// Ascend expands a quantized weight, and so asks for no packing of one.
inline bool ReadsPacked(const Target& target, const FormatCase& format) {
  return format.has_integer_codes() && !target.is_ascend();
}

struct FormatOnTarget {
  std::string name() const { return absl::StrCat(target.name, "_", format.name()); }

  Target target;
  FormatCase format;
  int turn;  // It differs between neighbours on both axes, so thinned tests take turns by it.
};

inline void PrintTo(const FormatOnTarget& pair, std::ostream* out) { *out << pair.name(); }

// With `thinned`, a target takes its share of the formats, and at least one.
inline std::vector<FormatOnTarget> OnTargets(const std::vector<FormatCase>& formats, bool thinned) {
  std::vector<FormatOnTarget> pairs;
  int first_turn = 0;
  for (const Target& target : Targets()) {
    const int step = thinned ? std::min<int>(target.thinning, formats.size()) : 1;
    for (int i = first_turn % step; i < formats.size(); i += step) {
      pairs.push_back({target, formats[i], first_turn + i});
    }
    ++first_turn;
  }
  return pairs;
}

// Declares a weight `name` of [experts,] rows by k, with its scales and zero points. Returns the
// arguments of `linear` that pass those.
inline std::string DeclareWeight(const FormatCase& format, const std::string& name,
                                 const std::string& experts, int rows, int k, std::string& text) {
  absl::StrAppend(&text, "weight ", name, ": ", format.type, "[", experts, rows, ", ", k, "]\n");
  if (format.scale_type.empty()) return "";
  std::string arguments =
      absl::StrCat(", block=[", format.block_rows, ", ", format.block_values, "]");
  const auto declare = [&](const char* param, const std::string& input, const std::string& type) {
    absl::StrAppend(&text, "weight ", input, ": ", type, "[", experts,
                    ir::CeilDiv(rows, format.block_rows), ", ", ir::CeilDiv(k, format.block_values),
                    "]\n");
    absl::StrAppend(&arguments, ", ", param, "=", input);
  };
  // A wild weight has wild e8m0 scales.
  declare("w_scale", format.scale_type == "e8m0" ? name + "_of_e8m0" : "scale_of_" + name,
          format.scale_type);
  if (!format.zero_type.empty()) declare("w_zero", "zero_of_" + name, format.zero_type);
  return arguments;
}

}  // namespace tilejit::conformance
