#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "absl/types/span.h"

namespace tilejit::ir {

// Arithmetic on sizes sticks here instead of wrapping, so one comparison finds an overflow.
inline constexpr int64_t kOverflow = std::numeric_limits<int64_t>::max();
int64_t SaturatingAdd(int64_t a, int64_t b);
int64_t SaturatingMultiply(int64_t a, int64_t b);

inline int64_t CeilDiv(int64_t value, int64_t step) { return value / step + (value % step > 0); }
inline int64_t RoundUp(int64_t value, int64_t step) {
  return SaturatingMultiply(CeilDiv(value, step), step);
}

// A size, stride or offset: a polynomial over symbols, such as 8*tokens. A symbol is an index into
// a table that the owner of the Dim keeps. The form is canonical, so == compares meanings.
class Dim {
 public:
  struct Term {
    std::vector<int> symbols;  // Sorted; empty in the constant term.
    int64_t coefficient;       // Never zero.
    bool operator==(const Term&) const = default;
  };

  Dim(int64_t constant = 0);  // Implicit: most sizes are plain numbers.
  static Dim Symbol(int index);

  const std::vector<Term>& terms() const { return terms_; }
  std::optional<int64_t> constant() const;
  // The symbol's index, if this is one bare symbol.
  std::optional<int> symbol() const;
  // The largest number known to divide every value of this Dim; 0 for zero.
  int64_t KnownMultiple() const;

  // Allocates nothing. Returns kOverflow if the value does not fit.
  int64_t Evaluate(absl::Span<const int64_t> symbols) const;
  Dim Substitute(absl::Span<const Dim> symbols) const;
  // The quotient, if `divisor` is a single term that divides each of ours.
  std::optional<Dim> DivideExactly(const Dim& divisor) const;
  std::string ToString(absl::Span<const std::string> names) const;

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b) { return a + b * -1; }
  bool operator==(const Dim&) const = default;

 private:
  void Add(Term term);

  std::vector<Term> terms_;
};

using Shape = std::vector<Dim>;

Dim ElementCount(absl::Span<const Dim> shape);
// Row-major strides with no padding, in elements.
Shape DenseStrides(const Shape& shape);
// Prints "[tokens, 2048]".
std::string ToString(const Shape& shape, absl::Span<const std::string> names);

}  // namespace tilejit::ir
