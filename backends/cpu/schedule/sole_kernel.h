#pragma once

#include <array>
#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "backends/backend.h"
#include "backends/cpu/isa.h"
#include "backends/cpu/schedule/target.h"

namespace tilejit::cpu {

// A graph that is one kernel, which runs on the calling thread, without an engine.
class SoleKernel {
 public:
  // A matmul takes `schedule`, or else the modelled one.
  static absl::StatusOr<SoleKernel> Compile(const Isa& isa, const ir::PrimitiveGraph& graph,
                                            std::optional<MatmulSchedule> schedule = {});

  absl::Status Run(absl::Span<void* const> inputs, void* output,
                   absl::Span<const int64_t> symbols = {});

 private:
  struct alignas(ir::Plan::kAlignment) ScratchLine {
    std::array<std::byte, ir::Plan::kAlignment> bytes;
  };

  ir::Plan::Launch launch_;
  std::unique_ptr<LoadedCode> code_;
  std::vector<ScratchLine> scratch_;
};

}  // namespace tilejit::cpu
