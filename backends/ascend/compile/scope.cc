#include "backends/ascend/compile/scope.h"

#include <utility>

#include "absl/strings/str_cat.h"

namespace tilejit::ascend::compile {
namespace {

using ir::ScalarOp;

// Longer expressions get a name.
constexpr int kMaxInlineNodes = 9;

constexpr std::pair<ScalarOp, Expr::Kind> kBinaryOps[] = {
    {ScalarOp::kAdd, Expr::kAdd},     {ScalarOp::kSub, Expr::kSub},
    {ScalarOp::kMul, Expr::kMul},     {ScalarOp::kDiv, Expr::kDiv},
    {ScalarOp::kMin, Expr::kMin},     {ScalarOp::kMax, Expr::kMax},
    {ScalarOp::kLess, Expr::kLess},   {ScalarOp::kLessEqual, Expr::kLessEqual},
    {ScalarOp::kEqual, Expr::kEqual}, {ScalarOp::kNotEqual, Expr::kNotEqual},
    {ScalarOp::kAnd, Expr::kAnd},     {ScalarOp::kOr, Expr::kOr},
};

int NodeCount(const Expr& expr) {
  int count = 1;
  for (const Expr& operand : expr.operands) count += NodeCount(operand);
  return count;
}

}  // namespace

Expr Scope::operator[](ir::tile::Index index) const {
  const ir::tile::Range range = ranges_.Of(index);
  return range.lowest == range.highest ? range.lowest : indices_[*index.value()];
}

void Scope::DefineSize(ir::tile::Value size, const Expr& start, const Expr& end, int64_t step) {
  Define(size, out_.Bind("size", Min(end - start, step)));
}

void Scope::Snapshot(ir::tile::Value value, VariableId variable) {
  Define(value, out_.Bind("carried", ValueOf(variable)));
}

void Scope::Compute(const ir::tile::op::Arith& arith) {
  const auto operand = [&](int i) { return (*this)[arith.operands[i]]; };
  Expr result = operand(0);  // As kCast gives.
  if (arith.op == ScalarOp::kSelect) result = Expr::Select(result, operand(1), operand(2));
  for (const auto& [op, kind] : kBinaryOps) {
    if (op == arith.op) result = Expr::Binary(kind, result, operand(1));
  }
  // A minimum is most often an extent, which every tile repeats.
  const bool named = result.kind == Expr::kMin || NodeCount(result) > kMaxInlineNodes;
  Define(arith.result, named ? out_.Bind("index", result) : result);
}

Extent Scope::ExtentOf(ir::tile::Value tile) const {
  const ir::tile::TileType& type = kernel_.type(tile);
  return {type.rows, type.cols, (*this)[type.valid_rows], (*this)[type.valid_cols]};
}

Window Scope::WindowOf(const ir::tile::Address& address) const {
  std::optional<Expr> slice;
  if (address.slice) slice = (*this)[*address.slice];
  return {TypeOf(kernel_.buffers[address.buffer].dtype),
          address.buffer,
          slice,
          (*this)[address.offset],
          (*this)[address.row_stride],
          (*this)[address.col_stride]};
}

GlobalView Scope::ElementOf(int buffer, ir::tile::Index offset) const {
  return WindowOf({buffer, offset}).From(0, 0);
}

std::string Scope::NameOf(const ir::tile::op::Load& load) const {
  return absl::StrCat("from_", kernel_.buffers[load.from.buffer].name);
}

}  // namespace tilejit::ascend::compile
