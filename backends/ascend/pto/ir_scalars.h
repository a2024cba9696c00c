#pragma once

#include <map>

#include "absl/strings/string_view.h"

#include "backends/ascend/program/program.h"
#include "backends/ascend/pto/ir_writer.h"

namespace tilejit::ascend {

// Writes a body's scalars as PTO IR. Integers have the type index, which PTOAS gives 64 bits.
class IrScalars {
 public:
  // All three must outlive this object.
  IrScalars(const Kernel& kernel, const Body& body, IrWriter& out)
      : kernel_(kernel), body_(body), out_(out) {}

  // Every operand is evaluated, even of && and select. The checker allows for that.
  IrValue Index(const Expr& expr, absl::string_view name = "");
  IrValue Condition(const Expr& expr);
  // The low bits, as i8, i16, i32 or i64.
  IrValue Signless(const Expr& expr, Type type);
  // As an element of a tile or a tensor of this type.
  IrValue Element(const Expr& expr, Type type);
  IrValue Element(float number, Type type);

  void Bind(VariableId variable, IrValue index);
  // The value is an integer element of this type.
  void BindElement(VariableId variable, IrValue element, Type type);
  void Declare(const Let& let);
  void Set(VariableId variable, const Expr& value);

  // A cell is a mutable scalar: an array of one element.
  IrValue NewCell(const IrValue& first, absl::string_view name = "");
  void Store(const IrValue& cell, const IrValue& value);
  IrValue Load(const IrValue& cell, absl::string_view type);
  // As Signless, but by way of a cell, through which PTOAS folds no constant.
  IrValue Unfolded(const Expr& expr, Type type);

  IrValue Cast(absl::string_view operation, const IrValue& value, absl::string_view type,
               absl::string_view name = "");

 private:
  const Kernel& kernel_;
  const Body& body_;
  IrWriter& out_;
  std::map<VariableId, IrValue> variables_;  // A mutable one's is its cell.
};

}  // namespace tilejit::ascend
