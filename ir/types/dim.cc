#include "ir/types/dim.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tilejit::ir {

int64_t SaturatingAdd(int64_t a, int64_t b) {
  int64_t sum;
  return a == kOverflow || b == kOverflow || __builtin_add_overflow(a, b, &sum) ? kOverflow : sum;
}

int64_t SaturatingMultiply(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  int64_t product;
  return a == kOverflow || b == kOverflow || __builtin_mul_overflow(a, b, &product) ? kOverflow
                                                                                    : product;
}

Dim::Dim(int64_t constant) { Add({{}, constant}); }

Dim Dim::Symbol(int index) {
  Dim dim;
  dim.Add({{index}, 1});
  return dim;
}

void Dim::Add(Term term) {
  // Descending order prints the constant last.
  auto place = std::ranges::lower_bound(terms_, term.symbols, std::greater(), &Term::symbols);
  if (place == terms_.end() || place->symbols != term.symbols) {
    if (term.coefficient != 0) terms_.insert(place, std::move(term));
    return;
  }
  place->coefficient = SaturatingAdd(place->coefficient, term.coefficient);
  if (place->coefficient == 0) terms_.erase(place);
}

std::optional<int64_t> Dim::constant() const {
  if (terms_.empty()) return 0;
  if (terms_[0].symbols.empty()) return terms_[0].coefficient;
  return std::nullopt;
}

std::optional<int> Dim::symbol() const {
  if (terms_.size() != 1 || terms_[0].symbols.size() != 1 || terms_[0].coefficient != 1) {
    return std::nullopt;
  }
  return terms_[0].symbols[0];
}

int64_t Dim::KnownMultiple() const {
  int64_t multiple = 0;
  for (const Term& term : terms_) multiple = std::gcd(multiple, term.coefficient);
  return multiple;
}

int64_t Dim::Evaluate(absl::Span<const int64_t> symbols) const {
  int64_t sum = 0;
  for (const Term& term : terms_) {
    int64_t product = term.coefficient;
    for (int symbol : term.symbols) product = SaturatingMultiply(product, symbols[symbol]);
    sum = SaturatingAdd(sum, product);
  }
  return sum;
}

Dim Dim::Substitute(absl::Span<const Dim> symbols) const {
  Dim sum;
  for (const Term& term : terms_) {
    Dim product = term.coefficient;
    for (int symbol : term.symbols) product = product * symbols[symbol];
    sum = sum + product;
  }
  return sum;
}

std::optional<Dim> Dim::DivideExactly(const Dim& divisor) const {
  if (divisor.terms_.size() != 1 || divisor.terms_[0].coefficient < 0) return std::nullopt;
  const Term& by = divisor.terms_[0];
  Dim quotient;
  for (const Term& term : terms_) {
    if (term.coefficient % by.coefficient != 0) return std::nullopt;
    if (!std::ranges::includes(term.symbols, by.symbols)) return std::nullopt;
    Term rest{{}, term.coefficient / by.coefficient};
    std::ranges::set_difference(term.symbols, by.symbols, std::back_inserter(rest.symbols));
    quotient.Add(std::move(rest));
  }
  return quotient;
}

std::string Dim::ToString(absl::Span<const std::string> names) const {
  std::string text;
  for (const Term& term : terms_) {
    const bool negative = term.coefficient < 0;
    const auto bits = static_cast<uint64_t>(term.coefficient);
    const uint64_t magnitude = negative ? -bits : bits;
    std::vector<std::string> factors;
    if (magnitude != 1 || term.symbols.empty()) factors.push_back(absl::StrCat(magnitude));
    for (int symbol : term.symbols) factors.push_back(names[symbol]);
    const char* sign = text.empty() ? (negative ? "-" : "") : (negative ? " - " : " + ");
    absl::StrAppend(&text, sign, absl::StrJoin(factors, "*"));
  }
  return text.empty() ? "0" : text;
}

Dim operator+(const Dim& a, const Dim& b) {
  Dim sum = a;
  for (const Dim::Term& term : b.terms_) sum.Add(term);
  return sum;
}

Dim operator*(const Dim& a, const Dim& b) {
  Dim product;
  for (const Dim::Term& left : a.terms_) {
    for (const Dim::Term& right : b.terms_) {
      Dim::Term term{{}, SaturatingMultiply(left.coefficient, right.coefficient)};
      std::ranges::merge(left.symbols, right.symbols, std::back_inserter(term.symbols));
      product.Add(std::move(term));
    }
  }
  return product;
}

Dim ElementCount(absl::Span<const Dim> shape) {
  return std::accumulate(shape.begin(), shape.end(), Dim(1), std::multiplies());
}

Shape DenseStrides(const Shape& shape) {
  Shape strides(shape.size());
  Dim stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    stride = stride * shape[axis];
  }
  return strides;
}

std::string ToString(const Shape& shape, absl::Span<const std::string> names) {
  const auto print = [names](std::string* out, const Dim& dim) { *out += dim.ToString(names); };
  return absl::StrCat("[", absl::StrJoin(shape, ", ", print), "]");
}

}  // namespace tilejit::ir
