#include "backends/ascend/ascend_backend.h"

#include <string>
#include <utility>
#include <vector>

#include "backends/ascend/check/check.h"
#include "backends/ascend/comm/collective.h"
#include "backends/ascend/compile/compile.h"
#include "backends/ascend/compile/schedule.h"
#include "backends/ascend/fabric/simulated_exchange.h"
#include "backends/ascend/program/text.h"
#include "backends/ascend/pto/print_pto.h"
#include "backends/ascend/pto/print_pto_ir.h"
#include "backends/ascend/sim/simulator.h"
#include "backends/peers.h"
#include "ir/support/status.h"
#include "ir/tile/text.h"

namespace tilejit::ascend {
namespace {

constexpr int kMaxClusters = 1024;
constexpr absl::string_view kProgramFile = "kernels.program";

// No program is cached, printed or launched but by way of this.
absl::StatusOr<Program> ParseAndCheck(absl::string_view text, int events = kUserEvents) {
  TJ_ASSIGN_OR_RETURN(Program program, ParseProgram(text, kProgramFile));
  TJ_RETURN_IF_ERROR(CheckProgram(program, kProgramFile, events));
  return program;
}

compile::Options OptionsFor(const CompileOptions& options) {
  return {.splits_sums = !options.batch_invariant};
}

class SimulatedCode final : public LoadedCode {
 public:
  SimulatedCode(Program program, int clusters)
      : program_(std::move(program)), clusters_(clusters) {}

  int64_t scratch_bytes() const override { return 0; }
  absl::Status Launch(const LaunchRequest& request) const override {
    if (request.exchange != nullptr) return SimulateExchange(program_.chip, clusters_, request);
    return Simulate(program_, request, {.clusters = clusters_});
  }
  bool RunsExchanges(const Peers& peers) const override {
    return peers.ranks() <= WindowLayout::kMaxRanks;
  }

 private:
  Program program_;
  int clusters_;
};

class AscendBackend final : public Backend {
 public:
  AscendBackend(Chip chip, int clusters) : chip_(chip), clusters_(clusters) {}

  std::string Fingerprint() const override { return absl::StrCat("ascend ", Name(chip_)); }

  ir::Packing PackingFor(ir::DType left, ir::DType weight) const override {
    return compile::Scheduler(chip_, {}).PackingFor(left, weight);
  }

  absl::StatusOr<Compiled> Compile(const ir::PrimitiveGraph& graph,
                                   const CompileOptions& options) const override {
    TJ_ASSIGN_OR_RETURN(compile::Compilation result,
                        compile::CompileGraph(chip_, graph, OptionsFor(options)));
    std::string text = PrintProgram(result.program);
    TJ_RETURN_IF_ERROR(ParseAndCheck(text).status());
    for (ir::Plan::Launch& launch : result.lowered.plan.launches) {
      if (launch.exchange) launch.exchange->batch_invariant = options.batch_invariant;
    }
    return Compiled{std::move(result.lowered.plan), std::move(text)};
  }

  absl::StatusOr<std::unique_ptr<LoadedCode>> Load(absl::string_view code) const override {
    return Load(code, kUserEvents);
  }

  absl::StatusOr<std::unique_ptr<LoadedCode>> Load(absl::string_view code, int events) const {
    TJ_ASSIGN_OR_RETURN(Program program, ParseAndCheck(code, events));
    if (program.chip != chip_) {
      return BadInput("this code is for ", Name(program.chip), "; compile it for ", Name(chip_));
    }
    return std::make_unique<SimulatedCode>(std::move(program), clusters_);
  }

  absl::StatusOr<std::vector<Listing>> Emit(const ir::PrimitiveGraph& graph,
                                            const CompileOptions& options,
                                            absl::string_view stage) const override {
    if (stage != "tile" && stage != "program" && stage != "pto" && stage != "pto-ir") {
      return BadInput(Name(chip_), " has no stage '", stage,
                      "'; choose tile, program, pto or pto-ir");
    }
    TJ_ASSIGN_OR_RETURN(compile::Compilation result,
                        compile::CompileGraph(chip_, graph, OptionsFor(options)));
    TJ_RETURN_IF_ERROR(AppendCollectives(result.lowered.plan, result.program));
    const std::string text = PrintProgram(result.program);
    TJ_ASSIGN_OR_RETURN(const Program program, ParseAndCheck(text));
    std::vector<Listing> listings;
    if (stage == "tile") {
      listings.push_back({"kernels.tile", ir::tile::PrintModule(result.lowered.module)});
    } else if (stage == "program") {
      listings.push_back({std::string(kProgramFile), text});
    } else {
      const bool cpp = stage == "pto";
      for (const Kernel& kernel : program.kernels) {
        TJ_ASSIGN_OR_RETURN(std::string source, (cpp ? PrintPto : PrintPtoIr)(chip_, kernel));
        listings.push_back({kernel.name + (cpp ? ".cpp" : ".pto"), std::move(source)});
      }
    }
    return listings;
  }

 private:
  Chip chip_;
  int clusters_;
};

absl::StatusOr<AscendBackend> BackendFor(absl::string_view chip, int cores) {
  const std::optional<Chip> known = FromName<Chip>(chip);
  if (!known) return BadInput("there is no Ascend chip '", chip, "'; choose a2a3 or a5");
  if (cores < 0 || cores > kMaxClusters) {
    return BadInput("cores must be 1 to ", kMaxClusters, ", or 0 for the chip's, not ", cores);
  }
  return AscendBackend(*known, cores);
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> MakeBackend(absl::string_view chip, int cores) {
  TJ_ASSIGN_OR_RETURN(const AscendBackend backend, BackendFor(chip, cores));
  return std::make_unique<AscendBackend>(backend);
}

absl::StatusOr<std::unique_ptr<LoadedCode>> LoadForReplay(absl::string_view chip, int cores,
                                                          absl::string_view code,
                                                          std::string& caution) {
  TJ_ASSIGN_OR_RETURN(const AscendBackend backend, BackendFor(chip, cores));
  caution = std::string(ParseAndCheck(code).status().message());
  return backend.Load(code, kEvents);
}

absl::Status CheckTileIr(const ir::tile::Module& module, absl::string_view file) {
  const std::optional<Chip> chip = FromName<Chip>(module.target);
  if (!chip) return absl::OkStatus();
  const absl::StatusOr<Program> program = compile::CompileModule(*chip, module, file);
  if (absl::IsResourceExhausted(program.status())) {
    return Refused(program.status().message(), "; make the boxes smaller");
  }
  TJ_RETURN_IF_ERROR(program.status());
  return Prefixed(ParseAndCheck(PrintProgram(*program)).status(), file, ": compiled to ");
}

}  // namespace tilejit::ascend
