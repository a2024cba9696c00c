#pragma once

#include <utility>
#include <variant>

namespace tilejit {

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

// Calls the case that takes the variant's alternative. A missing case fails to compile.
template <typename Variant, typename... Cases>
decltype(auto) Match(Variant&& value, Cases... cases) {
  return std::visit(Overloaded{std::move(cases)...}, std::forward<Variant>(value));
}

}  // namespace tilejit
