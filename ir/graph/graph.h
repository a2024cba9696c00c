#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "ir/types/dim.h"
#include "ir/types/dtype.h"

namespace tilejit::ir {

inline constexpr int kMaxRank = 4;
inline constexpr int kMaxNamedDims = 64;
inline constexpr int kMaxTensors = 4096;  // Inputs and outputs together.
inline constexpr int kMaxCalls = 100'000;

// Where a statement stands in graph text. Line 0 means that it came from a builder.
struct Place {
  int line = 0;
  int column = 0;
};

// An input of the graph or a result of a call, numbered in order of definition.
struct ValueRef {
  int index;
  bool operator==(const ValueRef&) const = default;
};

// A bare word, such as `softmax` in `score=softmax` or `f16` in `cast(x, f16)`.
struct Word {
  std::string text;
  bool operator==(const Word&) const = default;
};

// Whole numbers are Dims, so a named dimension may stand wherever one may.
using Argument = std::variant<ValueRef, Dim, double, bool, Word, Shape>;

struct NamedArgument {
  std::string name;  // Empty if given by position.
  Argument value;
};

struct OpDef;

// A graph as its author wrote it: calls of the ops in the op table, over named dimensions. It
// checks each call's arguments as it grows. Types and shapes are checked by specialize.h.
// An error from a statement with a Place starts with "file:line:column: ".
class Graph {
 public:
  struct Input {
    std::string name;
    DType dtype;
    Shape shape;
    bool is_weight = false;
    // The checkpoint tensor that it comes from, if that has another name. With "{e}" in it, one
    // tensor per index of the first axis.
    std::string source;
    Place place;
    ValueRef value{};  // Set by AddInput.
  };

  struct Call {
    const OpDef* op;
    // One per parameter of the op, defaults filled in; nullopt for an optional one left out.
    std::vector<std::optional<Argument>> arguments;
    std::vector<ValueRef> results;
    Place place;
  };

  struct Output {
    std::string name;
    ValueRef value;
    Place place;
  };

  // `file` names the text that the graph came from, for messages.
  explicit Graph(std::string file = "") : file_(std::move(file)) {}

  // The dimension of this name, declared at its first use.
  absl::StatusOr<Dim> NamedDim(absl::string_view name, Place place = {});
  absl::Status MarkDynamic(absl::string_view name, Place place = {});
  absl::StatusOr<ValueRef> AddInput(Input input);
  absl::StatusOr<std::vector<ValueRef>> AddCall(absl::string_view op,
                                                std::vector<NamedArgument> arguments,
                                                Place place = {});
  absl::Status AddOutput(absl::string_view name, ValueRef value, Place place = {});

  const std::vector<std::string>& dim_names() const { return dim_names_; }
  bool is_dynamic(int dim) const { return dynamic_[dim]; }
  const std::vector<Input>& inputs() const { return inputs_; }
  const std::vector<Call>& calls() const { return calls_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  int value_count() const { return value_count_; }
  const std::string& file() const { return file_; }

  // "file:line:column: ", or nothing for a statement from a builder.
  std::string Where(Place place) const;

 private:
  absl::Status CheckName(absl::string_view what, absl::string_view name, Place place) const;
  absl::Status CheckTensorName(absl::string_view what, absl::string_view name, Place place) const;
  bool Owns(const Argument& argument) const;

  std::string file_;
  std::vector<std::string> dim_names_;
  std::vector<bool> dynamic_;
  std::vector<Input> inputs_;
  std::vector<Call> calls_;
  std::vector<Output> outputs_;
  int value_count_ = 0;
};

}  // namespace tilejit::ir
