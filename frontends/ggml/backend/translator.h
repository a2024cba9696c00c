// Turns a stage into a tilejit graph, op by op. It works back from the results, so it never writes
// a value that nothing reads. The rules for the ops are in rules/.
#pragma once

#include <array>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "frontends/ggml/backend/sizes.h"
#include "frontends/ggml/backend/stages.h"

namespace tilejit::ggml::backend {

// The sizes of a tensor of ggml: always four, innermost first.
using Shape = std::array<Size, GGML_MAX_DIMS>;
// The sizes of a value of tilejit: one to four, outermost first.
using Axes = std::vector<Size>;

// The axes of `shape` that `like` has: the innermost, and the others that are not 1, and at least
// two. Values of one rank fuse, and most of a model's are matrices.
Axes AxesLike(const Shape& shape, Node like);
inline Axes AllAxes(const Shape& shape) { return {shape.rbegin(), shape.rend()}; }

// What a tensor became. Its elements are those of `value` in row-major order, so a reshape only
// changes `shape`, and costs nothing unless a reader needs other axes.
struct Term {
  Value value;
  Axes axes;
  Shape shape;
  bool swapped = false;  // The value has all four axes, with the middle two changing places.
};

// How an input or an output of the graph lies in a tensor of the stage.
struct Binding {
  int tensor;  // Among the stage's sources, or its results.
  Tensor view;
};

struct Translation {
  Graph graph;
  std::vector<Binding> inputs;
  std::vector<Binding> outputs;
  std::string failure;  // Why the ops cannot be one graph. One op alone always can.
};

Translation Translate(const Stage& stage);

class Experts;

// What a rule may ask.
class Translator {
 public:
  // All three must outlive this object.
  Translator(const Stage& stage, Sizes& sizes, Translation& translation);
  ~Translator();
  void Run();

  Sizes& sizes() { return sizes_; }
  Experts& experts() { return *experts_; }

  // Whether the stage computes the tensor, or what it is a view of.
  bool Computes(Node tensor) const;
  Shape ShapeOf(Node tensor);
  Term TermOf(Node tensor);
  // The tensor's elements, with these axes.
  Value Read(Node tensor, const Axes& axes);
  // Likewise for a tensor in memory that a result replaces: the graph's input itself has the axes.
  Value ReadInPlace(Node tensor, const Axes& axes);
  Value ReadFloats(Node tensor, const Axes& axes);
  // The tensor, ready to broadcast to `shape`: an axis that is neither 1 nor as long is repeated or
  // cut. It has the axes of `like`, or all four if that is null.
  Value ReadFor(Node tensor, const Shape& shape, Node like);

  tilejit::detail::Scalar Extent(const Size& size);
  Value Reshape(Value value, const Axes& axes);
  Value Arange(const Size& size);
  // Repeats `period` elements along an axis until there are `size`.
  Value Tile(Value value, int axis, int64_t period, const Size& size);
  Shape Reshaped(const Shape& shape, Node to);

 private:
  Arg Extents(const Axes& axes);
  bool SameAxes(const Axes& a, const Axes& b) const;
  std::optional<Tensor> ViewAs(Node tensor, const Axes& axes) const;
  Tensor DenseView(Node tensor, const Axes& axes) const;
  Value Input(Node tensor, const Axes& axes, const Tensor& view);
  Value Arranged(const Term& term, const Axes& axes);
  Term Compute(Node node);
  Term View(Node view);
  Term Fail(Node tensor, const char* why);
  void Store(int result);

  const Stage& stage_;
  Sizes& sizes_;
  Translation& translation_;
  std::unique_ptr<Experts> experts_;
  std::map<Node, Term> terms_;
  std::map<std::pair<Node, std::vector<int64_t>>, Value> inputs_;
  std::map<int, Value> dims_;
  std::vector<int> given_symbols_;  // Those whose values a call's inputs give.
};

}  // namespace tilejit::ggml::backend
