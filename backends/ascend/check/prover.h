#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "backends/ascend/program/expr.h"

namespace tilejit::ascend::check {

using Wide = __int128;

struct Range {
  Wide lo = std::numeric_limits<int64_t>::min();
  Wide hi = std::numeric_limits<int64_t>::max();
  auto operator<=>(const Range&) const = default;
};

// "17", "1 to 64", "0 or more", "anything".
std::string ToString(Range range);

// A run-time integer: a constant, plus multiples of atoms. An atom is whatever is not linear.
// Equal values are equal at run time.
struct Value {
  Value(Wide constant = 0) : constant(constant) {}
  auto operator<=>(const Value&) const = default;

  Wide constant;
  std::map<int, Wide> terms;  // From atom to coefficient, which is not 0.
};

// Exact, unlike the program's own arithmetic, which may overflow.
Value operator+(Value a, const Value& b);
Value operator-(const Value& a, const Value& b);
Value operator*(Value a, Wide factor);

// What is known at some point of a program: each of these is at least 0.
using Facts = std::vector<Value>;

// Makes values, and proves things about them by intervals and one fact at a time.
class Prover {
 public:
  // Equal operands give equal values.
  Value Leaf(Expr::Kind kind, int64_t index);
  Value Binary(Expr::Kind kind, const Value& a, const Value& b, const Facts& facts);
  Value Select(const Value& condition, const Value& a, const Value& b);
  Value LoopIndex(const Value& begin, const Value& end, const Value& step, int loop_depth);
  // An element of memory that nothing writes meanwhile, which `key` identifies.
  Value Element(std::vector<Value> key, Range range);
  // Equal to no other value.
  Value Unknown(Range range, int loop_depth);

  void Assume(const Value& condition, bool holds, Facts& facts) const;

  Range RangeOf(const Value& value, const Facts& facts) const;
  bool ProvesAtMost(const Value& a, const Value& b, const Facts& facts) const;
  bool ProvesEqual(const Value& a, const Value& b, const Facts& facts) const;
  bool ProvesMultiple(const Value& value, int64_t of) const { return Divisor(value) % of == 0; }
  // The depth of the innermost loop in which the value may change; 0 if it never does.
  int LoopDepth(const Value& value) const;

 private:
  class Query;

  struct Atom {
    Expr::Kind kind;  // kVariable for a loop's index, and kConstant for what only has a range.
    std::vector<Value> operands;
    Range range;
    int loop_depth = 0;
    int height = 0;
    int64_t divisor = 1;
  };

  Value Intern(Atom atom);
  Value Add(Atom atom);
  int64_t Divisor(const Value& value) const;
  bool Fits(const Value& value, const Facts& facts) const;

  std::vector<Atom> atoms_;
  std::map<std::pair<Expr::Kind, std::vector<Value>>, Value> interned_;
};

}  // namespace tilejit::ascend::check
