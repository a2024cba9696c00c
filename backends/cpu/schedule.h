#pragma once

#include "backends/backend.h"
#include "backends/cpu/isa.h"
#include "ir/lower/target.h"

namespace tilejit::cpu {

// Chooses tile sizes and microkernels. No choice depends on the thread count, and none that decides
// the order of a row's sums depends on the row count, except the form of a product.
class CpuTarget final : public ir::Target {
 public:
  CpuTarget(const Isa& isa, const CompileOptions& options) : isa_(isa), options_(options) {}

  Traits traits() const override {
    return {.name = "cpu", .fuses_epilogues = true, .gathers_left_operand = true, .decodes_weights = true};
  }
  ir::RowSchedule Schedule(const ir::RowProblem& problem) const override;
  ir::ProductSchedule Schedule(const ir::ProductProblem& problem) const override;

 private:
  const Isa& isa_;
  CompileOptions options_;
};

}  // namespace tilejit::cpu
