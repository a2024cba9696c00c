#include "frontends/ggml/backend/translator.h"

#include <algorithm>
#include <numeric>

#include "frontends/ggml/backend/rules/experts.h"
#include "frontends/ggml/backend/rules/rules.h"
#include "frontends/ggml/backend/weights.h"

namespace tilejit::ggml::backend {
namespace {

bool Keeps(Node like, int axis) {
  if (like == nullptr || axis == 0 || like->ne[axis] > 1) return true;
  return axis == 1 && like->ne[2] == 1 && like->ne[3] == 1;
}

}  // namespace

Axes AxesLike(const Shape& shape, Node like) {
  Axes axes;
  for (int axis = GGML_MAX_DIMS; axis-- > 0;) {
    if (Keeps(like, axis)) axes.push_back(shape[axis]);
  }
  return axes;
}

// What a late op says of a size holds for the early ones too, so this goes again until it has
// learnt nothing new.
Translation Translate(const Stage& stage) {
  Sizes sizes;
  while (true) {
    Translation translation;
    Translator(stage, sizes, translation).Run();
    if (!translation.failure.empty() || !sizes.TakeChanged()) return translation;
  }
}

Translator::Translator(const Stage& stage, Sizes& sizes, Translation& translation)
    : stage_(stage),
      sizes_(sizes),
      translation_(translation),
      experts_(std::make_unique<Experts>(*this)) {}

Translator::~Translator() = default;

void Translator::Run() {
  for (int result = 0; result < std::ssize(stage_.results); ++result) Store(result);
  for (int& symbol : given_symbols_) {
    Size size;
    size.symbols = {symbol};
    size = sizes_.Resolve(size);
    if (size.symbols.size() == 1) symbol = size.symbols[0];
  }
  sizes_.FixAllBut(given_symbols_);
}

bool Translator::Computes(Node tensor) const {
  return std::ranges::count(stage_.sources, tensor) == 0;
}

Shape Translator::ShapeOf(Node tensor) {
  if (Computes(tensor)) return TermOf(tensor).shape;
  Shape shape;
  for (int axis = 0; axis < GGML_MAX_DIMS; ++axis) {
    const bool fixed = IsWeight(tensor) || (axis == 0 && IsQuantized(tensor));
    shape[axis] = fixed ? tensor->ne[axis] : sizes_.Symbol(tensor, axis, tensor->ne[axis]);
  }
  return shape;
}

Term Translator::TermOf(Node tensor) {
  if (!Computes(tensor)) {
    const Shape shape = ShapeOf(tensor);
    const Axes axes = AxesLike(shape, tensor);
    return {Input(tensor, axes, *ViewAs(tensor, axes)), axes, shape};
  }
  if (const auto known = terms_.find(tensor); known != terms_.end()) return known->second;
  return terms_[tensor] = ComputesNothing(tensor) ? View(tensor) : Compute(tensor);
}

Value Translator::Read(Node tensor, const Axes& axes) {
  if (!Computes(tensor)) {
    if (const std::optional<Tensor> view = ViewAs(tensor, axes)) return Input(tensor, axes, *view);
  }
  return Arranged(TermOf(tensor), axes);
}

Value Translator::ReadInPlace(Node tensor, const Axes& axes) {
  return Input(tensor, axes, ViewAs(tensor, axes).value_or(DenseView(tensor, axes)));
}

Value Translator::ReadFloats(Node tensor, const Axes& axes) {
  return AsF32(Read(tensor, axes), tensor);
}

Value Translator::ReadFor(Node tensor, const Shape& shape, Node like) {
  const Shape own = ShapeOf(tensor);
  for (int axis = 0; axis < GGML_MAX_DIMS; ++axis) {
    if (tensor->ne[axis] == sizes_.ValueOf(shape[axis])) sizes_.Equate(own[axis], shape[axis]);
  }
  Value value = Read(tensor, AxesLike(own, like));
  for (int axis = 0, place = -1; axis < GGML_MAX_DIMS; place -= Keeps(like, axis++)) {
    const int64_t size = tensor->ne[axis], wanted = sizes_.ValueOf(shape[axis]);
    if (size > wanted) value = slice(value, 0, Extent(shape[axis]), 1, place);
    if (size < wanted && size > 1) value = Tile(value, place, sizes_.Fix(own[axis]), shape[axis]);
  }
  return value;
}

tilejit::detail::Scalar Translator::Extent(const Size& size) {
  const Size resolved = sizes_.Resolve(size);
  std::optional<Value> product;
  for (int symbol : resolved.symbols) {
    const auto [dim, added] = dims_.try_emplace(symbol);
    if (added)
      dim->second = translation_.graph.dynamic(("n" + std::to_string(dims_.size())).c_str());
    product = product ? *product * dim->second : dim->second;
  }
  if (!product) return resolved.factor;
  return resolved.factor == 1 ? *product : *product * resolved.factor;
}

Arg Translator::Extents(const Axes& axes) {
  std::vector<tilejit::detail::Scalar> extents;
  for (const Size& size : axes) extents.push_back(Extent(size));
  switch (extents.size()) {
    case 1:
      return Arg({extents[0]});
    case 2:
      return {extents[0], extents[1]};
    case 3:
      return {extents[0], extents[1], extents[2]};
    default:
      return {extents[0], extents[1], extents[2], extents[3]};
  }
}

Value Translator::Reshape(Value value, const Axes& axes) { return reshape(value, Extents(axes)); }

Value Translator::Arange(const Size& size) { return translation_.graph.arange(Extent(size)); }

Value Translator::Tile(Value value, int axis, int64_t period, const Size& size) {
  const Value place = Arange(size);
  return gather(value, place - place / period * period, axis);
}

Shape Translator::Reshaped(const Shape& shape, Node to) {
  Shape sizes;
  std::ranges::move(sizes_.Regroup(shape, to->ne), sizes.begin());
  return sizes;
}

bool Translator::SameAxes(const Axes& a, const Axes& b) const {
  return std::ranges::equal(
      a, b, [&](const Size& x, const Size& y) { return sizes_.Resolve(x) == sizes_.Resolve(y); });
}

// Returns nothing if the axes differ from the tensor's own by more than axes of size 1.
std::optional<Tensor> Translator::ViewAs(Node tensor, const Axes& axes) const {
  const Tensor whole = detail::ViewOf(tensor, GGML_MAX_DIMS);
  const tilejit_tensor own = whole.view();
  std::vector<int64_t> shape(axes.size()), strides(axes.size());
  int from = GGML_MAX_DIMS;
  for (int axis = axes.size(); axis-- > 0;) {
    shape[axis] = sizes_.ValueOf(axes[axis]);
    strides[axis] = axis + 1 == axes.size() ? 1 : shape[axis + 1] * strides[axis + 1];
    if (shape[axis] == 1) continue;
    while (--from >= 0 && own.shape[from] == 1) {
    }
    if (from < 0 || own.shape[from] != shape[axis]) return std::nullopt;
    strides[axis] = own.strides[from];
  }
  return Tensor(nullptr, DTypeOf(tensor), shape).with_strides(strides).packed(PackingOf(tensor));
}

Tensor Translator::DenseView(Node tensor, const Axes& axes) const {
  std::vector<int64_t> shape;
  for (const Size& size : axes) shape.push_back(sizes_.ValueOf(size));
  return {nullptr, DTypeOf(tensor), shape};
}

Value Translator::Input(Node tensor, const Axes& axes, const Tensor& view) {
  const int64_t* shape = view.view().shape;
  const auto [input, added] =
      inputs_.try_emplace({tensor, std::vector<int64_t>(shape, shape + axes.size())});
  if (!added) return input->second;
  for (const Size& size : axes) {
    const std::vector<int> symbols = sizes_.Resolve(size).symbols;
    if (symbols.size() == 1) given_symbols_.push_back(symbols[0]);
  }
  const std::string name = (IsWeight(tensor) ? "w" : "x") + std::to_string(inputs_.size());
  const int source = std::ranges::find(stage_.sources, tensor) - stage_.sources.begin();
  translation_.inputs.push_back({source, view});
  const auto declare = IsWeight(tensor) ? &Graph::weight : &Graph::input;
  return input->second =
             (translation_.graph.*declare)(name.c_str(), DTypeOf(tensor), Extents(axes));
}

Value Translator::Arranged(const Term& term, const Axes& axes) {
  if (term.swapped) return Reshape(transpose(term.value, {0, 2, 1, 3}), axes);
  return SameAxes(term.axes, axes) ? term.value : Reshape(term.value, axes);
}

Term Translator::Compute(Node node) {
  if (std::optional<Term> term = experts_->Translate(node)) return *std::move(term);
  const Rule* rule = RuleFor(node);
  if (rule == nullptr) return Fail(node, "has no rule");
  Term term = rule->translate(*this, node);
  if (node->type != GGML_TYPE_F32 && rule->gives_f32) term.value = cast(term.value, DTypeOf(node));
  return term;
}

// Any view of a computed tensor is told by its strides alone, however it was made: it reshapes the
// tensor to one axis for each stride, then slices and transposes that.
Term Translator::View(Node view) {
  Node root = RootOf(view);
  if (view->type != root->type || !ggml_is_contiguous(root)) return Fail(view, "is no plain view");
  if (std::optional<Term> term = LeadersOfSort(*this, view)) return *std::move(term);
  if (std::optional<Term> term = experts_->Translate(view)) return *std::move(term);
  Term term = TermOf(root);
  if (ggml_is_contiguous(view) && ggml_nelements(view) == ggml_nelements(root) && !term.swapped) {
    term.shape = Reshaped(term.shape, view);
    return term;
  }

  std::vector<int> order;  // The view's axes that are not 1, by rising stride.
  for (int axis = 0; axis < GGML_MAX_DIMS; ++axis) {
    if (view->ne[axis] > 1) order.push_back(axis);
  }
  std::ranges::sort(order, {}, [&](int axis) { return view->nb[axis]; });
  std::vector<size_t> steps = {ggml_element_size(root)};
  const int unused = order.empty() || view->nb[order[0]] != steps[0];  // An axis for the offset.
  for (size_t i = 1 - unused; i < order.size(); ++i) steps.push_back(view->nb[order[i]]);
  steps.push_back(ggml_nbytes(root));
  std::vector<int64_t> lengths;
  for (size_t i = 0; i + 1 < steps.size(); ++i) {
    if (steps[i] == 0 || steps[i + 1] % steps[i] != 0) return Fail(view, "has uneven strides");
    lengths.push_back(steps[i + 1] / steps[i]);
  }
  const int rank = lengths.size();
  if (rank > GGML_MAX_DIMS || view->view_offs % steps[0] != 0) return Fail(view, "needs 5 axes");

  std::vector<Size> sizes = sizes_.Regroup(term.shape, lengths);
  Term result{Arranged(term, {sizes.rbegin(), sizes.rend()})};
  for (int i = 0; i < rank; ++i) {
    const int64_t start = view->view_offs / steps[i] % lengths[i];
    const int64_t count = i < unused ? 1 : view->ne[order[i - unused]];
    if (start + count > lengths[i]) return Fail(view, "runs past the end of a row");
    if (count < lengths[i]) {
      sizes_.Fix(std::exchange(sizes[i], count));
      result.value = slice(result.value, start, start + count, 1, -1 - i);
    }
    if (i >= unused) result.shape[order[i - unused]] = sizes[i];
  }
  std::vector<int64_t> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::sort(axes.begin(), axes.end() - unused, std::greater(),
                    [&](int64_t axis) { return order[rank - 1 - axis - unused]; });
  for (int64_t axis : axes) result.axes.push_back(sizes[rank - 1 - axis]);
  if (!std::ranges::is_sorted(axes)) result.value = transpose(result.value, Arg::list(axes));
  return result;
}

// The stand-in lets the rules run to their end.
Term Translator::Fail(Node tensor, const char* why) {
  if (translation_.failure.empty()) {
    translation_.failure = std::string(ggml_op_desc(tensor)) + " " + why;
  }
  Term term;
  std::ranges::copy(tensor->ne, term.shape.begin());
  term.axes = AllAxes(term.shape);
  return term;
}

void Translator::Store(int result) {
  Node node = stage_.results[result];
  Term term = TermOf(node);
  std::optional<Tensor> view;
  if (term.swapped) {
    ggml_tensor swapped = *node;
    std::swap(swapped.ne[1], swapped.ne[2]);
    std::swap(swapped.nb[1], swapped.nb[2]);
    view = ViewAs(&swapped, term.axes);
  } else if (view = ViewAs(node, term.axes); !view && ggml_is_contiguous(node)) {
    view = DenseView(node, term.axes);
  } else if (!view) {
    term.value = Arranged(term, AxesLike(term.shape, node));
    view = ViewAs(node, AxesLike(term.shape, node));
  }
  translation_.graph.output(("y" + std::to_string(result + 1)).c_str(), term.value);
  translation_.outputs.push_back({result, *view});
}

}  // namespace tilejit::ggml::backend
