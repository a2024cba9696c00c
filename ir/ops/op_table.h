#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "ir/graph/graph.h"

namespace tilejit::ir {

enum class ParamKind : uint8_t {
  kTensor,  // A value of the graph, or a number.
  kGroups,  // The last result of `dispatch`, or that of `grouping`.
  kInteger,
  kNumber,
  kFlag,
  kWord,
  kList,  // Of whole numbers.
};

struct ParamDef {
  absl::string_view name;
  ParamKind kind;
  bool required = true;
  std::optional<Argument> default_value;
  std::vector<absl::string_view> words;  // What a kWord may be.
  bool takes_quantized = false;          // A kTensor may have a quantized type.
  bool names_input = false;              // A kTensor must be an input of the graph.
};

class Expansion;

// One op of the surface language. The parser, the builders, the type checks and the manual all
// read this.
struct OpDef {
  absl::string_view name;
  std::vector<ParamDef> params;
  // Names of the results. One that is also a parameter's name is there only if that is given.
  std::vector<absl::string_view> results;
  absl::string_view doc;
  // Checks the call and writes it as primitives.
  absl::Status (*expand)(Expansion&);
  // The operator that spells it in graph text, if any.
  absl::string_view symbol;
};

struct OpGroup {
  absl::string_view title;
  std::vector<OpDef> ops;
};

absl::Span<const OpGroup> OpTable();
const OpDef* FindOp(absl::string_view name);

// "values, ids = topk(x, k)". An optional parameter with no default ends in "?".
std::string Signature(const OpDef& op);

}  // namespace tilejit::ir
