#include "absl/strings/str_join.h"

#include "ir/graph/block_encoder.h"
#include "ir/ops/families.h"

namespace tilejit::ir {
namespace {

absl::Status NoEncoderError(DType format) {
  std::vector<absl::string_view> names;
  for (DType other : QuantizedDTypes()) {
    if (HasBlockEncoder(other)) names.push_back(Name(other));
  }
  return Refused("rows cannot be quantized to ", Name(format),
                 "; give rows of that type, or make x one of ", absl::StrJoin(names, ", "));
}

// The rows as a Scatter into `x` takes them.
absl::StatusOr<Expr> RowsFor(Expansion& call, const Tensor& x, const Tensor& given) {
  if (given.dtype == x.dtype) return given.held;
  TJ_ASSIGN_OR_RETURN(const Tensor rows, Dequantized(call, given));
  if (!IsQuantized(x.dtype)) return rows.held;
  if (!HasBlockEncoder(x.dtype)) return NoEncoderError(x.dtype);
  const Expr values = Reshape(rows.held, rows.held.WithWidth(x.shape().back()));
  return Reshape(EncodeBlocks(values, x.dtype), rows.held.WithWidth(x.held.width()));
}

// Whether `rows` lie in `x`, or in what earlier scatters made `x` from.
bool LieIn(Expr rows, Expr x) {
  const PrimitiveBuilder& builder = x.builder();
  for (NodeId base = builder.view(x.id()).base; base != builder.view(rows.id()).base;) {
    const Node& node = builder.graph().nodes[base];
    if (!node.As<primitive::Scatter>()) return false;
    base = builder.view(node.operands[0]).base;
  }
  return true;
}

}  // namespace

absl::Status ExpandScatter(Expansion& call) {
  const Tensor x = call.tensor("x"), ids = call.tensor("ids"), rows = call.tensor("rows");
  if (x.rank() == 0) return BadInput("'x' must be a tensor, not a number");
  TJ_ASSIGN_OR_RETURN(const int axis, call.Axis(call.integer("axis"), x.rank()));
  if (IsQuantized(x.dtype) && axis == x.rank() - 1) {
    return BadInput("a quantized tensor is written in whole rows; choose another axis");
  }
  Shape wanted = x.shape();
  TJ_ASSIGN_OR_RETURN(const Expr last, LastOfEqualIds(call, ids, wanted[axis]));
  wanted[axis] = last.width();
  if (!call.Equal(rows.shape(), wanted)) {
    return BadInput("'rows' must be ", call.Text(wanted),
                    ", which is the shape of x with one row for each id along axis ", axis);
  }
  const Expr before = x.Rounded();
  TJ_ASSIGN_OR_RETURN(Expr stored, RowsFor(call, x, rows));
  // Moving rows within a cache then costs a copy of those rows, and not of the cache.
  if (LieIn(stored, before)) stored = Copy(stored);
  return call.Return(
      before.Apply(primitive::Scatter{axis}, {last, stored}, before.dtype(), before.shape()),
      x.dtype);
}

}  // namespace tilejit::ir
