// Finds which sizes of a stage may change without new code. ggml gives only numbers, and a batch of
// 8 tokens must not be taken for 8 heads. So each axis of an activation starts as a symbol, and the
// ops say which symbols are equal and which must be constants. Any answer is right for the sizes at
// hand; a good one gives the same graph for every number of tokens.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace tilejit::ggml::backend {

// A number times some symbols.
struct Size {
  Size(int64_t factor = 1) : factor(factor) {}
  Size Times(const Size& other) const;
  bool operator==(const Size&) const = default;

  int64_t factor;
  std::vector<int> symbols;  // Sorted.
};

class Sizes {
 public:
  // The symbol of an axis of a tensor. A size of 1 is a constant, since it broadcasts.
  Size Symbol(const void* tensor, int axis, int64_t value);

  // The size in symbols of which nothing is known.
  Size Resolve(const Size& size) const;
  int64_t ValueOf(const Size& size) const;

  // Makes the size a constant, and returns it.
  int64_t Fix(const Size& size);
  // The two must have the same value.
  void Equate(const Size& a, const Size& b);
  // The sizes of a reshape of `from` to the numbers `to`, innermost first. Where an axis is split,
  // its symbols go to the outermost part.
  std::vector<Size> Regroup(std::span<const Size> from, std::span<const int64_t> to);

  // Fixes every symbol that is not among these.
  void FixAllBut(const std::vector<int>& kept);
  // Whether anything has been learnt since this was last asked.
  bool TakeChanged() { return std::exchange(changed_, false); }

 private:
  struct Unknown {
    int64_t value;
    std::optional<Size> equals;
  };

  Size NewSymbol(int64_t value);
  void Define(int symbol, Size size);
  Size Quotient(const Size& size, int64_t divisor);

  std::vector<Unknown> unknowns_;
  std::map<std::pair<const void*, int>, Size> by_axis_;
  bool changed_ = false;
};

}  // namespace tilejit::ggml::backend
