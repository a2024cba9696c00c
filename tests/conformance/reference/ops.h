#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"

#include "tests/conformance/reference/array.h"

namespace tilejit::reference {

// What `dispatch` tells the ops that follow it.
struct Groups {
  Shape token_shape;
  int64_t slots_per_token;
  int64_t experts;
  bool known = true;                   // False if the reference is unsure of any id.
  std::vector<int64_t> row_of_slot;    // -1 for an empty slot.
  std::vector<int64_t> expert_of_row;  // For the rows in use.
  bool sharded = false;
};

using Value = std::variant<Array, Groups, std::string, Shape>;

// A call's arguments by name. Numbers and flags are weak arrays of rank 0.
struct Arguments {
  std::map<std::string, Value> values;

  // Null if the argument was left out.
  template <typename T = Array>
  const T* Find(const std::string& name) const {
    const auto found = values.find(name);
    return found == values.end() ? nullptr : &std::get<T>(found->second);
  }
  template <typename T = Array>
  const T& Get(const std::string& name) const {
    return std::get<T>(values.at(name));
  }
  int64_t Integer(const std::string& name) const { return Get(name).data[0].integer; }
  Number Float(const std::string& name) const { return AsFloats(Get(name)).data[0]; }
};

using Values = std::vector<Value>;
using Results = absl::StatusOr<Values>;
using Ops = std::map<std::string, std::function<Results(const Arguments&)>>;

Ops ElementwiseOps();
Ops RowOps();
Ops MatmulOps();
Ops AttentionOps();
Ops ExpertOps();
Ops ViewOps();
Ops PositionOps();

// The parts of these that other ops are built from.
std::vector<Number> Softmax(Row row);
// A weight of a softmax that is rounded to `dtype` against the greatest score so far, and is scaled
// and normalized afterwards.
Number RoundedEarly(ir::DType dtype, Number weight);
// The codes, and one scale for each row.
std::pair<Array, Array> Quantize(const Array& x);
// The positions of the k best, best first; a range of positions where the order is not certain.
std::vector<Number> BestPositions(Row row, int64_t k, bool descending = true);
std::vector<Number> BestValues(Row row, int64_t k);

}  // namespace tilejit::reference
