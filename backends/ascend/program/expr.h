#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/strings/string_view.h"

namespace tilejit::ascend {

// A launch with a symbol or a task count outside [0, kMaxSymbol] is refused, so proofs may use it.
inline constexpr int64_t kMaxSymbol = int64_t{1} << 40;

// A 64-bit integer expression for the scalar unit. Overflow and division by zero are faults.
struct Expr {
  enum Kind : uint8_t {
    kConstant,
    kSymbol,    // Kernel::symbols[value].
    kVariable,  // Body::variables[value].
    // In a kernel with a vector body alone, each vector core is a block. Otherwise each cluster is,
    // and the sub-block tells its two vector cores apart.
    kBlock,
    kBlocks,
    kSubBlock,
    kTasks,  // LaunchRequest::tasks. The kernel shares them out: from block, in steps of blocks.
    kAdd,
    kSub,
    kMul,
    kDiv,  // As in C++, here and below. A comparison gives 0 or 1.
    kRem,
    kMin,
    kMax,
    kLess,
    kLessEqual,
    kEqual,
    kNotEqual,
    kAnd,
    kOr,
    kSelect,  // (condition, if not zero, if zero).
  };

  Expr(int64_t constant = 0) : value(constant) {}
  static Expr Leaf(Kind kind, int64_t index = 0);
  // Folds constants, and the identities of +, -, * and /.
  static Expr Binary(Kind kind, Expr a, Expr b);
  static Expr Select(Expr condition, Expr if_true, Expr if_false);

  std::optional<int64_t> constant() const {
    return kind == kConstant ? std::optional(value) : std::nullopt;
  }
  bool operator==(const Expr&) const = default;

  Kind kind = kConstant;
  int64_t value = 0;
  std::vector<Expr> operands;
};

Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator*(Expr a, Expr b);
Expr operator/(Expr a, Expr b);
Expr operator%(Expr a, Expr b);
Expr Min(Expr a, Expr b);
Expr Max(Expr a, Expr b);

// A binary operator's result, or nothing if it overflows or divides by zero.
std::optional<int64_t> Apply(Expr::Kind kind, int64_t a, int64_t b);

struct ExprSyntax {
  absl::string_view spelling;  // Empty for the leaves that have a value or a name.
  int arity;
  int precedence;  // Of an infix operator, in C++'s order; 0 for a leaf or a call.
};

const ExprSyntax& SyntaxOf(Expr::Kind kind);
std::optional<Expr::Kind> ExprKindFromSpelling(absl::string_view spelling);

}  // namespace tilejit::ascend
