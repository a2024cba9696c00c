#include "backends/ascend/compile/scope.h"

#include <tuple>
#include <utility>

#include "absl/strings/str_cat.h"

#include "ir/support/status.h"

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

Part Scope::PartOf(ir::tile::Value tile) const {
  const ir::tile::TileType& type = kernel_.type(tile);
  if (!part_) {
    return {0, 0, {type.rows, type.cols, (*this)[type.valid_rows], (*this)[type.valid_cols]}};
  }
  constexpr std::tuple kOnly(0, 1, 1);
  Part part = *part_;
  if (type.rows == 1) std::tie(part.row, part.extent.rows, part.extent.valid_rows) = kOnly;
  if (type.cols == 1) std::tie(part.col, part.extent.cols, part.extent.valid_cols) = kOnly;
  return part;
}

Window Scope::WindowOf(const ir::tile::Address& address, ir::tile::Value tile) const {
  std::optional<Expr> slice;
  if (address.slice) slice = (*this)[*address.slice];
  const Part part = PartOf(tile);
  const Expr row_stride = (*this)[address.row_stride], col_stride = (*this)[address.col_stride];
  return {TypeOf(kernel_.buffers[address.buffer].dtype),
          address.buffer,
          slice,
          (*this)[address.offset] + part.row * row_stride + part.col * col_stride,
          row_stride,
          col_stride};
}

GlobalView Scope::ElementOf(int buffer, ir::tile::Index offset) const {
  return {TypeOf(kernel_.buffers[buffer].dtype), buffer, std::nullopt, (*this)[offset]};
}

std::string Scope::NameOf(const ir::tile::op::Load& load) const {
  return absl::StrCat("from_", kernel_.buffers[load.from.buffer].name);
}

}  // namespace tilejit::ascend::compile
