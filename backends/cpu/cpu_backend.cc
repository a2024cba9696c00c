#include "backends/cpu/cpu_backend.h"

#include "backends/cpu/jit/llvm_guard.h"
#include "backends/cpu/jit/loader.h"
#include "backends/cpu/jit/machine_code.h"
#include "backends/cpu/schedule/cost_model.h"
#include "backends/cpu/schedule/target.h"
#include "backends/cpu/schedule/tuner.h"
#include "ir/lower/independence.h"
#include "ir/lower/lower.h"
#include "ir/support/status.h"
#include "ir/tile/text.h"

namespace tilejit::cpu {
namespace {

constexpr int64_t kHostFeatureBytes = 16 << 10;

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const Isa& isa) : isa_(isa) {}

  std::string Fingerprint() const override {
    return absl::StrCat("cpu ", isa_.name, isa_.emulated ? " emulated" : "", " for ",
                        isa_.machine.cpu, " ", isa_.machine.features, " llvm ", LlvmVersion());
  }

  absl::StatusOr<Compiled> Compile(const ir::PrimitiveGraph& graph,
                                   const CompileOptions& options) const override {
    TJ_ASSIGN_OR_RETURN(ir::Lowered lowered, LowerFor(isa_, graph, options));
    TJ_ASSIGN_OR_RETURN(std::string object, GenerateCode(lowered.module, isa_, CodeForm::kObject));
    return Compiled{std::move(lowered.plan), std::move(object)};
  }

  ir::Packing PackingFor(ir::DType left, ir::DType weight) const override {
    return CpuTarget(isa_, nullptr).PackingFor(left, weight);
  }

  absl::StatusOr<std::unique_ptr<LoadedCode>> Load(absl::string_view code) const override {
    return LoadObject(code);
  }

  absl::StatusOr<std::vector<Listing>> Emit(const ir::PrimitiveGraph& graph,
                                            const CompileOptions& options,
                                            absl::string_view stage) const override {
    if (stage != "tile" && stage != "llvm" && stage != "asm") {
      return BadInput("the cpu target has no stage '", stage, "'; use graph, tile, llvm or asm");
    }
    TJ_ASSIGN_OR_RETURN(const ir::Lowered lowered, LowerFor(isa_, graph, options));
    if (stage == "tile") return std::vector<Listing>{{"kernels.tile", PrintModule(lowered.module)}};
    const bool llvm = stage == "llvm";
    TJ_ASSIGN_OR_RETURN(
        std::string text,
        GenerateCode(lowered.module, isa_, llvm ? CodeForm::kLlvmText : CodeForm::kAssembly));
    return std::vector<Listing>{{llvm ? "kernels.ll" : "kernels.s", std::move(text)}};
  }

 private:
  const Isa isa_;
};

}  // namespace

absl::StatusOr<ir::Lowered> LowerFor(const Isa& isa, const ir::PrimitiveGraph& graph,
                                     const CompileOptions& options) {
  const auto choose = options.tune ? TunedSchedule : ModelledSchedule;
  const CpuTarget target(isa,
                         [&](const ir::MatmulProblem& problem) {
                           return choose(isa, problem, options.batch_invariant);
                         },
                         {.batch_invariant = options.batch_invariant});
  TJ_ASSIGN_OR_RETURN(ir::Lowered lowered, ir::Lower(graph, target));
  ir::FindIndependentLaunches(lowered);
  return lowered;
}

std::unique_ptr<Backend> MakeBackendFor(const Isa& isa) {
  return std::make_unique<CpuBackend>(isa);
}

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(absl::string_view isa) {
  TJ_ASSIGN_OR_RETURN(const Isa level, EnterLlvm(kHostFeatureBytes, [&] { return HostIsa(isa); }));
  return MakeBackendFor(level);
}

}  // namespace tilejit::cpu
