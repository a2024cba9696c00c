#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <string_view>
#include <type_traits>

#include "tilejit/cpp/status.hpp"
#include "tilejit/cpp/tensor.hpp"
#include "tilejit/tilejit.h"

namespace tilejit {

// An input, a result or a size in a Graph, which must outlive it.
struct Value {
  tilejit_graph* graph = nullptr;
  tilejit_value id = 0;
};

namespace detail {

// An argument that is not a list.
struct Scalar {
  Scalar() = default;
  Scalar(Value value) : graph(value.graph) { Become(TILEJIT_ARGUMENT_VALUE).value = value.id; }
  Scalar(const char* word) { Become(TILEJIT_ARGUMENT_WORD).word = word; }
  Scalar(DType dtype) { Become(TILEJIT_ARGUMENT_DTYPE).integer = static_cast<int64_t>(dtype); }
  template <typename Number, typename = std::enable_if_t<std::is_arithmetic_v<Number>>>
  Scalar(Number number) {
    if constexpr (std::is_floating_point_v<Number>) {
      Become(TILEJIT_ARGUMENT_NUMBER).number = static_cast<double>(number);
    } else {
      Become(std::is_same_v<Number, bool> ? TILEJIT_ARGUMENT_BOOL : TILEJIT_ARGUMENT_INTEGER)
          .integer = static_cast<int64_t>(number);
    }
  }

  decltype(tilejit_argument::as)& Become(int32_t kind) {
    argument.kind = kind;
    return argument.as;
  }

  tilejit_argument argument = {};
  tilejit_graph* graph = nullptr;
};

}  // namespace detail

// For parameters only. An argument of an op: a Value, a number, true or false, a word such as
// "softmax", a DType, or a list of sizes such as {"tokens", 8, 2 * inner}, where a word names a
// dimension. {} leaves the argument out, and `"k"_a = 8` gives one by name.
class Arg {
 public:
  Arg() = default;
  template <typename T,
            typename = std::enable_if_t<std::is_convertible_v<const T&, detail::Scalar>>>
  Arg(const T& scalar) : head_(scalar) {}
  Arg(std::initializer_list<detail::Scalar> sizes) { SetList(List<detail::Scalar>(sizes)); }
  static Arg list(List<int64_t> sizes) {
    Arg list;
    list.SetList(sizes);
    return list;
  }

  Arg named(const char* name) const {
    Arg named = *this;
    named.head_.argument.name = name;
    return named;
  }

  tilejit_graph* graph() const { return head_.graph; }
  // Points into this object.
  tilejit_argument view() const {
    tilejit_argument argument = head_.argument;
    if (argument.kind == TILEJIT_ARGUMENT_LIST) argument.as.list = items_;
    return argument;
  }

 private:
  // A list that is too long keeps its true count, which the library rejects before it reads on.
  template <typename Size>
  void SetList(List<Size> sizes) {
    head_.argument.kind = TILEJIT_ARGUMENT_LIST;
    head_.argument.count = static_cast<int32_t>(sizes.size());
    for (size_t i = 0; i < sizes.size() && i < std::size(items_); ++i) {
      items_[i] = detail::Scalar(sizes[i]).argument;
    }
  }

  detail::Scalar head_;
  tilejit_argument items_[TILEJIT_RANK_CAPACITY] = {};
};

struct Keyword {
  Arg operator=(const Arg& value) { return value.named(name); }
  Arg operator=(std::initializer_list<detail::Scalar> sizes) { return Arg(sizes).named(name); }

  const char* name;
};

inline namespace literals {
constexpr Keyword operator""_a(const char* name, size_t) { return {name}; }
}  // namespace literals

// Applies the op of this name, in the graph of its first Value. An error is kept by that graph.
template <size_t result_count, typename... Args>
std::array<Value, result_count> apply_op(const char* op, const Args&... args) {
  const Arg given[] = {args...};
  tilejit_argument arguments[sizeof...(args)];
  tilejit_graph* graph = nullptr;
  for (size_t i = 0; i < std::size(given); ++i) {
    arguments[i] = given[i].view();
    if (graph == nullptr) graph = given[i].graph();
  }
  tilejit_value ids[result_count] = {};
  tilejit_graph_op(graph, op, arguments, std::size(arguments), ids, result_count);
  std::array<Value, result_count> results;
  for (size_t i = 0; i < result_count; ++i) results[i] = {graph, ids[i]};
  return results;
}

// Keeps the first error in building it, which status() and any Function made from it report.
class Graph : public detail::Owner<tilejit_graph, tilejit_graph_destroy> {
 public:
  Graph() : Owner([](tilejit_graph** graph) { return Status(tilejit_graph_create(graph)); }) {}
  // From graph text. `file` names the text in messages.
  explicit Graph(std::string_view text, const char* file = nullptr)
      : Owner([&](tilejit_graph** graph) {
          return Status(tilejit_graph_parse(text.data(), text.size(), file, graph));
        }) {}

  Value dim(const char* name) { return Declare(tilejit_graph_dim, name, uint64_t{0}); }
  // A dimension whose size is a run-time argument, not compiled in.
  Value dynamic(const char* name) {
    return Declare(tilejit_graph_dim, name, uint64_t{TILEJIT_DIM_DYNAMIC});
  }
  Value input(const char* name, DType dtype, const Arg& shape) {
    return Input(name, dtype, shape.view(), 0);
  }
  // An input that stays the same between calls.
  Value weight(const char* name, DType dtype, const Arg& shape) {
    return Input(name, dtype, shape.view(), TILEJIT_INPUT_WEIGHT);
  }
  // The op `arange`, for an `n` that is a plain number and so belongs to no graph.
  Value arange(const Arg& n) {
    const tilejit_argument argument = n.view();
    return Declare([](auto... head) { return tilejit_graph_op(head..., 1); }, "arange", &argument,
                   size_t{1});
  }
  void output(const char* name, Value value) { tilejit_graph_output(handle(), name, value.id); }

  // The first error in building the graph, or else one that no sizes could mend.
  Status status() const { return Use(tilejit_graph_check); }
  // Graph text, or "" after an error in building. Valid until the next use of text().
  const char* text() {
    const char* text = nullptr;
    return Use(tilejit_graph_print, &text).ok() ? text : "";
  }

 private:
  template <typename Call, typename... Arguments>
  Value Declare(Call call, Arguments... arguments) {
    Value value{handle()};
    call(handle(), arguments..., &value.id);
    return value;
  }
  Value Input(const char* name, DType dtype, tilejit_argument shape, uint64_t flags) {
    return Declare(tilejit_graph_input, name, static_cast<tilejit_dtype>(dtype), &shape, flags);
  }
};

}  // namespace tilejit
