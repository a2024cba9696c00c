#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace tilejit::ascend {

struct IrValue {
  std::string name;  // With its %.
  std::string type;
};

// These give "%a, %b" and "index, i32".
std::string NamesOf(absl::Span<const IrValue> values);
std::string TypesOf(absl::Span<const IrValue> values);

// Writes one region of MLIR text. The names that it makes up are numbers or have a dot, so they
// differ from all of a program's.
class IrWriter {
 public:
  explicit IrWriter(int depth) : top_(depth), depth_(depth) {}

  template <typename... Parts>
  void Line(const Parts&... parts) {
    absl::StrAppend(&text_, std::string(2 * depth_, ' '), parts..., "\n");
  }

  // Each constant is written once, at the top of the region.
  IrValue Constant(absl::string_view literal, absl::string_view type);
  // The result of an operation. With no name, it gets a number.
  IrValue Define(absl::string_view operation, absl::string_view type, absl::string_view name = "");
  // The same for an operation with no effects, which is not repeated where its result is in scope.
  IrValue Compute(const std::string& operation, absl::string_view type,
                  absl::string_view name = "");

  // Writes `head`, and then what `body` writes, in braces.
  void Nest(absl::string_view head, absl::FunctionRef<void()> body);
  // The same, as the `else` of the braces that were closed last.
  void Else(absl::FunctionRef<void()> body);

  std::string Finish() const { return constants_text_ + text_; }

 private:
  int top_;
  int depth_;
  int numbered_ = 0;
  std::set<std::string> constants_;
  std::map<std::string, IrValue> computed_;
  std::vector<std::string> computed_order_;  // The keys of computed_, oldest first.
  std::string constants_text_;
  std::string text_;
};

}  // namespace tilejit::ascend
