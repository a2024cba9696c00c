#include "frontends/ggml/backend/rules/experts.h"

#include "frontends/ggml/backend/rules/rules.h"
#include "frontends/ggml/backend/weights.h"

namespace tilejit::ggml::backend {
namespace {

// Whether an elementwise op gives 0 for operands of 0, as the rows of empty slots must stay.
bool KeepsZero(Node node) {
  switch (node->op) {
    case GGML_OP_ADD:
    case GGML_OP_SUB:
    case GGML_OP_MUL:
    case GGML_OP_SQR:
    case GGML_OP_GLU:
      return true;
    case GGML_OP_SCALE:
      return FloatParam(node, 1) == 0;
    case GGML_OP_CLAMP:
      return FloatParam(node, 0) <= 0 && FloatParam(node, 1) >= 0;
    default:
      break;
  }
  const std::string_view name = ggml_op_desc(node);
  return name == "SILU" || name == "RELU" || name == "TANH" || name.starts_with("GELU");
}

// Which slot of each token a view takes from its root, or -1 if it is no such view.
int64_t SlotOf(Node view) {
  Node root = RootOf(view);
  const bool is_slot = ComputesNothing(view) && ggml_is_matrix(view) && root->ne[3] == 1 &&
                       view->ne[0] == root->ne[0] && view->nb[0] == root->nb[0] &&
                       view->ne[1] == root->ne[2] && view->nb[1] == root->nb[2] &&
                       OffsetInRoot(view) % root->nb[1] == 0;
  return is_slot ? OffsetInRoot(view) / root->nb[1] : -1;
}

}  // namespace

std::optional<Term> Experts::Translate(Node tensor) {
  if (std::optional<Term> sum = SumOfSlots(tensor)) return sum;
  const std::optional<Sorted>& sorted = AsSorted(tensor);
  if (!sorted) return std::nullopt;
  Routing& routing = *sorted->routing;
  return Term{combine(sorted->rows, Groups(routing, /*by_slot=*/true)),
              {routing.tokens.Times(routing.slots), sorted->width},
              {sorted->width, routing.slots, routing.tokens, 1}};
}

// The tensor is such a sum if it adds the last slot to the sum of those before, in their order.
std::optional<Term> Experts::SumOfSlots(Node tensor) {
  Node last = tensor->op == GGML_OP_ADD ? tensor->src[1] : tensor, summed = RootOf(last);
  if (tensor->type != GGML_TYPE_F32 || !translator_.Computes(last)) return std::nullopt;
  Node rest = tensor;
  for (int64_t slot = summed->ne[1] - 1; slot > 0; --slot, rest = rest->src[0]) {
    if (rest->op != GGML_OP_ADD || !translator_.Computes(rest) || RootOf(rest->src[1]) != summed ||
        SlotOf(rest->src[1]) != slot) {
      return std::nullopt;
    }
  }
  if (RootOf(rest) != summed || SlotOf(rest) != 0) return std::nullopt;

  Node weights = summed->op == GGML_OP_MUL && !AsSorted(summed) ? summed->src[1] : nullptr;
  const std::optional<Sorted>& sorted = AsSorted(weights ? summed->src[0] : summed);
  if (!sorted) return std::nullopt;
  Routing& routing = *sorted->routing;
  Arg factors;
  if (weights) {
    if (weights->ne[0] != 1 || weights->ne[1] != summed->ne[1] || weights->ne[2] != summed->ne[2]) {
      return std::nullopt;
    }
    const Shape shape = translator_.ShapeOf(weights);
    translator_.sizes().Fix(shape[1]);
    translator_.sizes().Equate(shape[2], routing.tokens);
    factors = translator_.ReadFloats(weights, {routing.tokens, routing.slots});
  }
  return Term{combine(sorted->rows, Groups(routing, /*by_slot=*/false), factors),
              {routing.tokens, sorted->width},
              {sorted->width, routing.tokens, 1, 1}};
}

const std::optional<Experts::Sorted>& Experts::AsSorted(Node tensor) {
  if (const auto known = sorted_.find(tensor); known != sorted_.end()) return known->second;
  return sorted_[tensor] = Sort(tensor);
}

std::optional<Experts::Sorted> Experts::Sort(Node tensor) {
  if (tensor->type != GGML_TYPE_F32 || !translator_.Computes(tensor)) return std::nullopt;
  if (tensor->op == GGML_OP_MUL_MAT_ID) return MultiplyById(tensor);
  if (ComputesNothing(tensor)) {
    Node root = RootOf(tensor);
    const int64_t start = OffsetInRoot(tensor) / sizeof(float);
    const bool columns = std::equal(root->nb, root->nb + 3, tensor->nb) &&
                         std::equal(root->ne + 1, root->ne + GGML_MAX_DIMS, tensor->ne + 1) &&
                         start + tensor->ne[0] <= root->ne[0];
    if (!columns || !AsSorted(root)) return std::nullopt;
    return Columns(*AsSorted(root), start, tensor->ne[0]);
  }
  if (tensor->op != GGML_OP_ADD_ID) return Map(tensor);

  const std::optional<Sorted>& x = AsSorted(tensor->src[0]);
  Node bias = tensor->src[1];
  if (!x || !x->product || x->product->bias || x->routing->ids != tensor->src[2] ||
      bias->ne[1] != x->routing->experts) {
    return std::nullopt;
  }
  const Shape shape = translator_.ShapeOf(bias);
  translator_.sizes().Fix(shape[0].Times(shape[1]));
  Product product = *x->product;
  product.bias = translator_.ReadFloats(bias, {shape[1], shape[0]});
  return Multiplied(*x, product);
}

Experts::Sorted Experts::MultiplyById(Node node) {
  Node weights = node->src[0], x = node->src[1], ids = node->src[2];
  Sizes& sizes = translator_.sizes();
  const Shape w = translator_.ShapeOf(weights), slots = translator_.ShapeOf(ids);
  sizes.Fix(w[0].Times(w[1]));
  const Routing fresh = {ids, sizes.Fix(w[2]), sizes.Fix(slots[0]), slots[1]};
  Routing& routing = routings_.try_emplace({ids, fresh.experts}, fresh).first->second;
  const std::optional<Sorted>& before = AsSorted(x);
  const auto [rows, groups] = before && before->routing == &routing
                                  ? std::array{AsActivations(before->rows, weights), before->groups}
                                  : Dispatch(routing, x, weights);
  return Multiplied({&routing, rows, groups, node->ne[0]},
                    {node, rows, translator_.Read(weights, {w[2], w[1], w[0]})});
}

std::optional<Experts::Sorted> Experts::Map(Node node) {
  if (!KeepsZero(node) || !AsSorted(node->src[0])) return std::nullopt;
  Sorted a = *AsSorted(node->src[0]), b = a;
  if (node->src[1] != nullptr) {
    const std::optional<Sorted>& other = AsSorted(node->src[1]);
    if (!other || other->routing != a.routing || other->width != a.width) return std::nullopt;
    b = *other;
  } else if (node->op == GGML_OP_GLU) {
    const bool swapped = node->op_params[1] != 0;
    a = Columns(b, swapped * node->ne[0], node->ne[0]);
    b = Columns(b, !swapped * node->ne[0], node->ne[0]);
  }
  return Sorted{a.routing, RuleFor(node)->map(node, a.rows, b.rows), a.groups, a.width};
}

Experts::Sorted Experts::Multiplied(Sorted sorted, const Product& product) {
  sorted.rows = Multiply(product.node, product.rows, product.weights,
                         product.bias ? Arg(*product.bias) : Arg(), sorted.groups);
  sorted.product = product;
  return sorted;
}

// Halves of a merged gate and up run in one kernel, with their activation, if the weights are cut.
Experts::Sorted Experts::Columns(Sorted sorted, int64_t start, int64_t count) {
  if (std::exchange(sorted.width, count) == count) return sorted;
  const int64_t panel = sorted.product ? PanelRows(PackingOf(sorted.product->node->src[0])) : 0;
  if (!sorted.product || (panel > 0 && (start % panel != 0 || count % panel != 0))) {
    return {sorted.routing, slice(sorted.rows, start, start + count), sorted.groups, count};
  }
  Product product = *sorted.product;
  product.weights = slice(product.weights, start, start + count, 1, 1);
  if (product.bias) product.bias = slice(*product.bias, start, start + count);
  return Multiplied(sorted, product);
}

// `x` has one row for each token, or some for each that its slots take in turn.
std::array<Value, 2> Experts::Dispatch(Routing& routing, Node x, Node weights) {
  const auto [entry, added] = routing.dispatched.try_emplace({x, ActivationType(weights)});
  if (!added) return entry->second;
  Sizes& sizes = translator_.sizes();
  const Shape shape = translator_.ShapeOf(x);
  sizes.Fix(shape[0].Times(shape[1]));
  sizes.Equate(shape[2], routing.tokens);
  const bool by_slot = x->ne[1] > 1;
  const Axes axes = {routing.tokens.Times(by_slot ? routing.slots : 1), shape[0]};
  Value rows;
  if (by_slot && x->ne[1] != routing.slots) {
    const Value given = translator_.ReadFloats(x, {shape[2], shape[1], shape[0]});
    rows = translator_.Reshape(translator_.Tile(given, 1, x->ne[1], routing.slots), axes);
  } else {
    rows = translator_.ReadFloats(x, axes);
  }
  rows = AsActivations(rows, weights);
  entry->second = dispatch(rows, Ids(routing, by_slot), routing.experts);
  routing.groups[by_slot] = entry->second[1];
  return entry->second;
}

Value Experts::Ids(const Routing& routing, bool by_slot) {
  const Value ids = translator_.Read(routing.ids, {routing.tokens, routing.slots});
  return by_slot ? translator_.Reshape(ids, {routing.tokens.Times(routing.slots), 1}) : ids;
}

Value Experts::Groups(Routing& routing, bool by_slot) {
  std::optional<Value>& groups = routing.groups[by_slot];
  if (!groups) {
    const Value ids = Ids(routing, by_slot);
    groups = dispatch(ids, ids, routing.experts)[1];  // Any rows will do: none is read.
  }
  return *groups;
}

}  // namespace tilejit::ggml::backend
