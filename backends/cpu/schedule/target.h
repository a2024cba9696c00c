#pragma once

#include <functional>

#include "backends/cpu/isa.h"
#include "ir/lower/target.h"

namespace tilejit::cpu {

// The CPU, as lowering sees it. Matmuls are scheduled by the cost model or by the tuner.
class CpuTarget final : public ir::Target {
 public:
  using Chooser = std::function<ir::MatmulSchedule(const ir::MatmulProblem&)>;

  CpuTarget(const Isa& isa, Chooser choose) : isa_(isa), choose_(std::move(choose)) {}

  Traits traits() const override {
    return {.name = "cpu",
            .fuses_epilogues = true,
            .gathers_left_operand = true,
            .decodes_weights = true};
  }
  ir::RowSchedule Schedule(const ir::RowProblem& problem) const override;
  ir::MatmulSchedule Schedule(const ir::MatmulProblem& problem) const override {
    return choose_(problem);
  }
  ir::Packing PackingFor(ir::DType left, ir::DType right) const override;

 private:
  const Isa& isa_;
  Chooser choose_;
};

}  // namespace tilejit::cpu
