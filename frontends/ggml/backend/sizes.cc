#include "frontends/ggml/backend/sizes.h"

#include <algorithm>
#include <iterator>
#include <numeric>

namespace tilejit::ggml::backend {
namespace {

Size WithoutSymbolsOf(const Size& size, const Size& other) {
  Size rest(size.factor);
  std::ranges::set_difference(size.symbols, other.symbols, std::back_inserter(rest.symbols));
  return rest;
}

}  // namespace

Size Size::Times(const Size& other) const {
  Size product(factor * other.factor);
  std::ranges::merge(symbols, other.symbols, std::back_inserter(product.symbols));
  return product;
}

Size Sizes::NewSymbol(int64_t value) {
  if (value == 1) return 1;
  Size size;
  size.symbols.push_back(unknowns_.size());
  unknowns_.push_back({value});
  return size;
}

Size Sizes::Symbol(const void* tensor, int axis, int64_t value) {
  const auto [entry, added] = by_axis_.try_emplace({tensor, axis});
  if (added) entry->second = NewSymbol(value);
  return Resolve(entry->second);
}

Size Sizes::Resolve(const Size& size) const {
  Size resolved(size.factor);
  for (int symbol : size.symbols) {
    Size alone;
    alone.symbols = {symbol};
    const std::optional<Size>& equals = unknowns_[symbol].equals;
    resolved = resolved.Times(equals ? Resolve(*equals) : alone);
  }
  return resolved;
}

int64_t Sizes::ValueOf(const Size& size) const {
  int64_t value = size.factor;
  for (int symbol : size.symbols) value *= unknowns_[symbol].value;
  return value;
}

void Sizes::Define(int symbol, Size size) {
  unknowns_[symbol].equals = std::move(size);
  changed_ = true;
}

int64_t Sizes::Fix(const Size& size) {
  for (int symbol : Resolve(size).symbols) Define(symbol, unknowns_[symbol].value);
  return ValueOf(size);
}

void Sizes::Equate(const Size& a, const Size& b) {
  const Size first = Resolve(a), second = Resolve(b);
  const Size left = WithoutSymbolsOf(first, second), right = WithoutSymbolsOf(second, first);
  const auto solve = [&](const Size& single, Size other) {
    if (single.symbols.size() != 1 || other.factor % single.factor != 0) return false;
    other.factor /= single.factor;
    Define(single.symbols[0], std::move(other));
    return true;
  };
  if (!solve(left, right) && !solve(right, left)) Fix(left.Times(right));
}

Size Sizes::Quotient(const Size& size, int64_t divisor) {
  Size quotient = Resolve(size);
  const int64_t lacking = divisor / std::gcd(quotient.factor, divisor);
  if (lacking > 1 && quotient.symbols.size() == 1) {
    const int symbol = quotient.symbols[0];
    Define(symbol, NewSymbol(unknowns_[symbol].value / lacking).Times(lacking));
  } else if (lacking > 1) {
    Fix(quotient);
  }
  quotient = Resolve(quotient);
  quotient.factor /= divisor;
  return quotient;
}

std::vector<Size> Sizes::Regroup(std::span<const Size> from, std::span<const int64_t> to) {
  std::vector<Size> sizes;
  Size pool;
  auto next = from.begin();
  for (const int64_t size : to) {
    while (ValueOf(pool) % size != 0 && next != from.end()) pool = pool.Times(*next++);
    if (ValueOf(pool) == size) {
      sizes.push_back(Resolve(std::exchange(pool, 1)));
    } else {
      sizes.emplace_back(size);
      pool = Quotient(pool, size);
    }
  }
  return sizes;
}

void Sizes::FixAllBut(const std::vector<int>& kept) {
  for (int symbol = 0; symbol < std::ssize(unknowns_); ++symbol) {
    if (!unknowns_[symbol].equals && std::ranges::count(kept, symbol) == 0) {
      Define(symbol, unknowns_[symbol].value);
    }
  }
}

}  // namespace tilejit::ggml::backend
