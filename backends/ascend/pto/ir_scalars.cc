#include "backends/ascend/pto/ir_scalars.h"

#include <bit>
#include <cmath>
#include <cstdint>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

#include "backends/ascend/program/text.h"
#include "backends/ascend/pto/ir_types.h"

namespace tilejit::ascend {
namespace {

constexpr absl::string_view kSignCast = "builtin.unrealized_conversion_cast";

absl::string_view ArithOperation(Expr::Kind kind) {
  constexpr auto kOperations =
      WordList("addi", "subi", "muli", "divsi", "remsi", "minsi", "maxsi", "cmpi slt,", "cmpi sle,",
               "cmpi eq,", "cmpi ne,", "andi", "ori", "select");
  static_assert(kOperations.size() == Expr::kSelect - Expr::kAdd + 1);
  return kOperations[kind - Expr::kAdd];
}

bool IsLogical(Expr::Kind kind) { return kind == Expr::kAnd || kind == Expr::kOr; }
bool IsCondition(Expr::Kind kind) { return kind >= Expr::kLess && kind <= Expr::kOr; }

std::string Arith(Expr::Kind kind, const std::vector<IrValue>& operands) {
  return absl::StrCat("arith.", ArithOperation(kind), " ", NamesOf(operands), " : ",
                      operands.back().type);
}

}  // namespace

IrValue IrScalars::Index(const Expr& expr, absl::string_view name) {
  if (expr.constant()) return out_.Constant(absl::StrCat(expr.value), "index");
  if (expr.kind == Expr::kVariable) {
    const auto variable = static_cast<VariableId>(expr.value);
    if (!body_[variable].is_mutable) return variables_[variable];
    return Cast("arith.index_cast", Load(variables_[variable], "i64"), "index", name);
  }
  if (expr.operands.empty()) return {"%" + PrintExpr(kernel_, body_, expr), "index"};
  if (IsCondition(expr.kind)) return Index(Expr::Select(expr, 1, 0), name);
  std::vector<IrValue> operands;
  for (const Expr& operand : expr.operands) {
    const bool selects = expr.kind == Expr::kSelect && operands.empty();
    operands.push_back(selects ? Condition(operand) : Index(operand));
  }
  return out_.Compute(Arith(expr.kind, operands), "index", name);
}

IrValue IrScalars::Condition(const Expr& expr) {
  if (!IsCondition(expr.kind)) {
    return out_.Compute(Arith(Expr::kNotEqual, {Index(expr), Index(0)}), "i1");
  }
  std::vector<IrValue> operands;
  for (const Expr& operand : expr.operands) {
    operands.push_back(IsLogical(expr.kind) ? Condition(operand) : Index(operand));
  }
  return out_.Compute(Arith(expr.kind, operands), "i1");
}

IrValue IrScalars::Signless(const Expr& expr, Type type) {
  if (!expr.constant()) return Cast("arith.index_cast", Index(expr), IrSignlessType(type));
  const int dropped = 64 - 8 * ByteSize(type);
  return out_.Constant(absl::StrCat(expr.value << dropped >> dropped), IrSignlessType(type));
}

IrValue IrScalars::Element(const Expr& expr, Type type) {
  const IrValue bits = Signless(expr, type);
  return IsUnsigned(type) ? Cast(kSignCast, bits, IrElementType(type)) : bits;
}

IrValue IrScalars::Element(float number, Type type) {
  IrValue value;
  if (std::isfinite(number)) {
    value = out_.Constant(absl::StrFormat("%.8e", number), "f32");
  } else {
    // PTOAS would print such a constant as "Inf.0f", which is not C++.
    value = Cast("arith.bitcast", Unfolded(std::bit_cast<int32_t>(number), Type::kI32), "f32");
  }
  return type == Type::kF32 ? value : Cast("arith.truncf", value, IrElementType(type));
}

void IrScalars::Bind(VariableId variable, IrValue index) {
  variables_[variable] = std::move(index);
}

void IrScalars::BindElement(VariableId variable, IrValue element, Type type) {
  if (IsUnsigned(type)) {
    element = Cast("arith.extui", Cast(kSignCast, element, IrSignlessType(type)), "i64");
  }
  Bind(variable, Cast("arith.index_cast", element, "index", body_[variable].name));
}

void IrScalars::Declare(const Let& let) {
  const auto& [name, is_mutable] = body_[let.variable];
  Bind(let.variable,
       is_mutable ? NewCell(Signless(let.value, Type::kI64), name) : Index(let.value, name));
}

void IrScalars::Set(VariableId variable, const Expr& value) {
  Store(variables_[variable], Signless(value, Type::kI64));
}

IrValue IrScalars::NewCell(const IrValue& first, absl::string_view name) {
  const std::string type = absl::StrCat("!pto.local_array<1x", first.type, ">");
  IrValue cell = out_.Define("pto.declare_local_array -> " + type, type, name);
  Store(cell, first);
  return cell;
}

void IrScalars::Store(const IrValue& cell, const IrValue& value) {
  out_.Line("pto.local_array_set ", cell.name, "[", Index(0).name, "], ", value.name, " : ",
            TypesOf({cell, value}));
}

IrValue IrScalars::Load(const IrValue& cell, absl::string_view type) {
  return out_.Define(absl::StrCat("pto.local_array_get ", cell.name, "[", Index(0).name,
                                  "] : ", cell.type, " -> ", type),
                     type);
}

IrValue IrScalars::Unfolded(const Expr& expr, Type type) {
  return Load(NewCell(Signless(expr, type)), IrSignlessType(type));
}

IrValue IrScalars::Cast(absl::string_view operation, const IrValue& value, absl::string_view type,
                        absl::string_view name) {
  return out_.Compute(absl::StrCat(operation, " ", value.name, " : ", value.type, " to ", type),
                      type, name);
}

}  // namespace tilejit::ascend
