// ggml keeps one row for each slot of each token, in the tokens' order. Matmuls want those rows
// sorted by expert. So the result of a MUL_MAT_ID is held sorted, and stays so through every op
// that does not care for the order. The sum over a token's slots is then a `combine`, and any
// other use puts the rows back in ggml's order first.
#pragma once

#include <map>
#include <optional>
#include <utility>

#include "frontends/ggml/backend/translator.h"

namespace tilejit::ggml::backend {

class Experts {
 public:
  explicit Experts(Translator& translator) : translator_(translator) {}

  // Returns the tensor in ggml's order, if it comes from sorted rows.
  std::optional<Term> Translate(Node tensor);

 private:
  // One tensor of ids. A dispatch takes it as [tokens, slots], or as a column of one slot each.
  // Both sort alike, but `combine` sums the slots under the first, and only unsorts under the
  // second.
  struct Routing {
    Node ids;
    int64_t experts;
    int64_t slots;
    Size tokens;
    std::optional<Value> groups[2];  // By token, and by slot.
    std::map<std::pair<Node, DType>, std::array<Value, 2>> dispatched;
  };

  // Kept so that a bias can join the matmul, and a slice of the result can slice the weights.
  struct Product {
    Node node;
    Value rows;
    Value weights;
    std::optional<Value> bias;
  };

  // A tensor [width, slots, tokens] of ggml, as [tokens * slots, width]. Empty slots' rows are 0.
  struct Sorted {
    Routing* routing;
    Value rows;
    Value groups;
    int64_t width;
    std::optional<Product> product;
  };

  const std::optional<Sorted>& AsSorted(Node tensor);
  std::optional<Sorted> Sort(Node tensor);
  Sorted MultiplyById(Node node);
  std::optional<Sorted> Map(Node node);
  Sorted Multiplied(Sorted sorted, const Product& product);
  Sorted Columns(Sorted sorted, int64_t start, int64_t count);
  std::array<Value, 2> Dispatch(Routing& routing, Node x, Node weights);
  Value Ids(const Routing& routing, bool by_slot);
  Value Groups(Routing& routing, bool by_slot);
  std::optional<Term> SumOfSlots(Node tensor);

  Translator& translator_;
  std::map<std::pair<Node, int64_t>, Routing> routings_;
  std::map<Node, std::optional<Sorted>> sorted_;
};

}  // namespace tilejit::ggml::backend
