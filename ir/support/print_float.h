#pragma once

#include <charconv>
#include <cmath>
#include <concepts>
#include <iterator>
#include <string>

namespace tilejit::ir {

// The shortest text that reads back as the same value, and never as a whole number.
template <std::floating_point T>
std::string PrintFloat(T number) {
  if (std::isnan(number)) return "nan";
  char digits[32];
  const std::string text(digits, std::to_chars(digits, std::end(digits), number).ptr);
  return text.find_first_of(".en") == std::string::npos ? text + ".0" : text;
}

}  // namespace tilejit::ir
