#include "tests/conformance/harness/keep_pto_ir.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

#include "backends/ascend/program/text.h"
#include "backends/ascend/pto/print_pto_ir.h"
#include "ir/support/status.h"

namespace tilejit::conformance {
namespace {

const char* Folder() { return std::getenv("TILEJIT_KEEP_PTO_IR"); }

class KeepingBackend final : public Backend {
 public:
  explicit KeepingBackend(std::unique_ptr<Backend> simulator) : simulator_(std::move(simulator)) {}

  std::string Fingerprint() const override { return simulator_->Fingerprint(); }
  ir::Packing PackingFor(ir::DType left, ir::DType weight) const override {
    return simulator_->PackingFor(left, weight);
  }
  absl::StatusOr<Compiled> Compile(const ir::PrimitiveGraph& graph,
                                   const CompileOptions& options) const override {
    return simulator_->Compile(graph, options);
  }
  absl::StatusOr<std::unique_ptr<LoadedCode>> Load(absl::string_view code) const override {
    TJ_RETURN_IF_ERROR(KeepPtoIr(code));
    return simulator_->Load(code);
  }
  absl::StatusOr<std::vector<Listing>> Emit(const ir::PrimitiveGraph& graph,
                                            const CompileOptions& options,
                                            absl::string_view stage) const override {
    return simulator_->Emit(graph, options, stage);
  }

 private:
  std::unique_ptr<Backend> simulator_;
};

}  // namespace

bool KeepsPtoIr() { return Folder() != nullptr; }

absl::Status KeepPtoIr(absl::string_view code) {
  if (!KeepsPtoIr()) return absl::OkStatus();
  TJ_ASSIGN_OR_RETURN(const ascend::Program program, ascend::ParseProgram(code, "kernels"));
  for (const ascend::Kernel& kernel : program.kernels) {
    TJ_ASSIGN_OR_RETURN(const std::string text, ascend::PrintPtoIr(program.chip, kernel));
    // Many tests compile the same kernel, and the hash keeps one of each.
    const std::filesystem::path path =
        absl::StrCat(Folder(), "/", Name(program.chip), "/", kernel.name, "_",
                     absl::Hex(std::hash<std::string>()(text)), ".pto");
    std::filesystem::create_directories(path.parent_path());
    if (!(std::ofstream(path) << text << std::flush)) {
      return absl::DataLossError("cannot write " + path.string());
    }
  }
  return absl::OkStatus();
}

std::unique_ptr<Backend> KeepingPtoIr(std::unique_ptr<Backend> simulator) {
  return std::make_unique<KeepingBackend>(std::move(simulator));
}

}  // namespace tilejit::conformance
