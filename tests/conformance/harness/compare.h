#pragma once

#include <cstdint>

#include "absl/status/status.h"

#include "tests/conformance/reference/array.h"

namespace tilejit::conformance {

// Fails, and names the first element, unless each of `got` is a value that `wanted` allows. There
// is no tolerance here: the reference has derived the bounds.
absl::Status Compare(const reference::Array& got, const reference::Array& wanted);

// As Compare for two results, but a zero's sign counts too.
absl::Status CompareBits(const reference::Array& a, const reference::Array& b);

// How much of what was compared could have shown a fault. Wide bounds pass anything, so each test
// also checks that they were rare.
struct Sharpness {
  int64_t elements = 0;
  int64_t sharp = 0;  // Known to 1 part in 64, which is two steps of bf16, or to 1e-4.

  void Add(const reference::Array& wanted);
  double share() const { return elements == 0 ? 0 : 1.0 * sharp / elements; }
};

}  // namespace tilejit::conformance
