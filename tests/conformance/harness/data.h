#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "ir/graph/graph.h"
#include "tests/conformance/reference/array.h"

namespace tilejit::conformance {

// Nothing, one, and either side of each common vector and tile size.
inline constexpr int64_t kEdgeSizes[] = {0, 1, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257};

// The standard library's distributions differ between its makers, and a seed should not.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  uint64_t Bits() { return engine_(); }
  int64_t Below(int64_t limit) { return Bits() % limit; }
  bool OneIn(int64_t odds) { return Below(odds) == 0; }
  double Between(double lo, double hi) { return lo + (hi - lo) * (Bits() >> 11) * 0x1p-53; }
  template <typename T>
  T Pick(std::initializer_list<T> choices) {
    return std::data(choices)[Below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

using Sizes = std::map<std::string, int64_t>;

// The sizes in the order of the graph's dimensions.
std::vector<int64_t> DimValues(const ir::Graph& graph, const Sizes& sizes);

// Inputs for the graph. The start of an input's name says what it holds:
// - wild: every magnitude, with NaN, infinities, subnormals, zeros, ties and the type's limits. Of
//   a quantized type: rows of one extreme code, and the least and the greatest scales.
// - spiked: plain values, and in about every other row one that is NaN or infinite.
// - sparse: mostly zeros, which keeps the bounds of a long sum narrow.
// - tied: a few distinct values, NaN and both zeros among them.
// - full: the ends of an integer's range, or 1 and -1. Every other row repeats one value.
// - scale_of: of e4m3, values that are alike in size.
// - zero_of: zero points, from -8 to 8.
// - ids_of_X: ids below X, which is a number or a dimension.
// - slots_of_X: the same, and the two ids of an empty slot.
// - places_of_X: ids below X, and -1.
// - map_of_X: each id below the number X once, in any order, and -1 elsewhere.
// Other floats are of order 1, or 1 / sqrt(width) in a weight. Other integers take any value.
std::vector<reference::Array> RandomInputs(const ir::Graph& graph, const Sizes& sizes,
                                           Random& random);

// An array of the given values, rounded to `dtype`, and repeated to fill the shape.
reference::Array Literal(ir::DType dtype, const reference::Shape& shape,
                         const std::vector<double>& values);

}  // namespace tilejit::conformance
