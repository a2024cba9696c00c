#include "backends/ascend/compile/scope.h"

#include <utility>

#include "absl/strings/str_cat.h"

#include "ir/status.h"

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

Expr ScalarExpr(ScalarOp op, const std::vector<Expr>& operands) {
  if (op == ScalarOp::kSelect) return Expr::Select(operands[0], operands[1], operands[2]);
  for (const auto& [binary, kind] : kBinaryOps) {
    if (binary == op) return Expr::Binary(kind, operands[0], operands[1]);
  }
  return operands[0];  // kCast is all that the verifier leaves.
}

void Scope::Fail(const absl::Status& status) {
  status_.Update(line_ > 0 ? Prefixed(status, "line ", line_, ": ") : status);
}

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
  std::vector<Expr> operands;
  for (ir::tile::Index operand : arith.operands) operands.push_back((*this)[operand]);
  const Expr result = ScalarExpr(arith.op, operands);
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
