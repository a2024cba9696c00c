#include "backends/ascend/program/expr.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <utility>

namespace tilejit::ascend {
namespace {

constexpr ExprSyntax kSyntax[] = {
    {"", 0, 0},         {"", 0, 0},      {"", 0, 0},    {"block", 0, 0}, {"blocks", 0, 0},
    {"subblock", 0, 0}, {"tasks", 0, 0}, {"+", 2, 5},   {"-", 2, 5},     {"*", 2, 6},
    {"/", 2, 6},        {"%", 2, 6},     {"min", 2, 0}, {"max", 2, 0},   {"<", 2, 4},
    {"<=", 2, 4},       {"==", 2, 3},    {"!=", 2, 3},  {"&&", 2, 2},    {"||", 2, 1},
    {"select", 3, 0},
};
static_assert(std::size(kSyntax) == Expr::kSelect + 1);

}  // namespace

Expr Expr::Leaf(Kind kind, int64_t index) {
  Expr leaf(index);
  leaf.kind = kind;
  return leaf;
}

Expr Expr::Binary(Kind kind, Expr a, Expr b) {
  const std::optional<int64_t> left = a.constant();
  const std::optional<int64_t> right = b.constant();
  if (left && right) {
    if (std::optional<int64_t> folded = Apply(kind, *left, *right)) return *folded;
  }
  if (right == 0 && (kind == kAdd || kind == kSub)) return a;
  if (right == 1 && (kind == kMul || kind == kDiv)) return a;
  if ((left == 0 && kind == kAdd) || (left == 1 && kind == kMul)) return b;
  if (kind == kMul && (left == 0 || right == 0)) return 0;
  Expr result = Leaf(kind);
  result.operands.push_back(std::move(a));
  result.operands.push_back(std::move(b));
  return result;
}

Expr Expr::Select(Expr condition, Expr if_true, Expr if_false) {
  if (condition.constant()) return condition.value != 0 ? if_true : if_false;
  Expr result = Leaf(kSelect);
  result.operands = {std::move(condition), std::move(if_true), std::move(if_false)};
  return result;
}

Expr operator+(Expr a, Expr b) { return Expr::Binary(Expr::kAdd, std::move(a), std::move(b)); }
Expr operator-(Expr a, Expr b) { return Expr::Binary(Expr::kSub, std::move(a), std::move(b)); }
Expr operator*(Expr a, Expr b) { return Expr::Binary(Expr::kMul, std::move(a), std::move(b)); }
Expr operator/(Expr a, Expr b) { return Expr::Binary(Expr::kDiv, std::move(a), std::move(b)); }
Expr operator%(Expr a, Expr b) { return Expr::Binary(Expr::kRem, std::move(a), std::move(b)); }
Expr Min(Expr a, Expr b) { return Expr::Binary(Expr::kMin, std::move(a), std::move(b)); }
Expr Max(Expr a, Expr b) { return Expr::Binary(Expr::kMax, std::move(a), std::move(b)); }

std::optional<int64_t> Apply(Expr::Kind kind, int64_t a, int64_t b) {
  int64_t result = 0;
  switch (kind) {
    case Expr::kAdd:
      return __builtin_add_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case Expr::kSub:
      return __builtin_sub_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case Expr::kMul:
      return __builtin_mul_overflow(a, b, &result) ? std::nullopt : std::optional(result);
    case Expr::kDiv:
    case Expr::kRem:
      if (b == 0 || (b == -1 && a == std::numeric_limits<int64_t>::min())) break;
      return kind == Expr::kDiv ? a / b : a % b;
    case Expr::kMin:
      return std::min(a, b);
    case Expr::kMax:
      return std::max(a, b);
    case Expr::kLess:
      return a < b;
    case Expr::kLessEqual:
      return a <= b;
    case Expr::kEqual:
      return a == b;
    case Expr::kNotEqual:
      return a != b;
    case Expr::kAnd:
      return a != 0 && b != 0;
    case Expr::kOr:
      return a != 0 || b != 0;
    case Expr::kConstant:
    case Expr::kSymbol:
    case Expr::kVariable:
    case Expr::kBlock:
    case Expr::kBlocks:
    case Expr::kSubBlock:
    case Expr::kTasks:
    case Expr::kSelect:
      break;
  }
  return std::nullopt;
}

const ExprSyntax& SyntaxOf(Expr::Kind kind) { return kSyntax[kind]; }

std::optional<Expr::Kind> ExprKindFromSpelling(absl::string_view spelling) {
  for (int kind = Expr::kBlock; kind <= Expr::kSelect; ++kind) {
    if (kSyntax[kind].spelling == spelling) return static_cast<Expr::Kind>(kind);
  }
  return std::nullopt;
}

}  // namespace tilejit::ascend
