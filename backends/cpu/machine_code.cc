#include "backends/cpu/machine_code.h"

#include <mutex>

#include "llvm/Config/llvm-config.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include "backends/cpu/codegen.h"
#include "ir/status.h"

namespace tilejit::cpu {
namespace {

constexpr char kTriple[] = "x86_64-unknown-linux-gnu";

absl::StatusOr<std::unique_ptr<llvm::TargetMachine>> MakeMachine(const Isa& isa) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
  });
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(kTriple, error);
  if (!target) return Refused("LLVM cannot generate x86-64 code here: ", error);
  llvm::TargetOptions options;
  // Only where we wrote a multiply-add, so that a loop's body and its tail round alike.
  options.AllowFPOpFusion = llvm::FPOpFusion::Standard;
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      kTriple, std::string(isa.llvm_cpu), "", options, llvm::Reloc::PIC_, llvm::CodeModel::Small,
      llvm::CodeGenOptLevel::Default));
}

}  // namespace

absl::StatusOr<std::string> GenerateCode(const ir::tile::Module& source, const Isa& isa,
                                         CodeForm form) {
  TJ_ASSIGN_OR_RETURN(const std::unique_ptr<llvm::TargetMachine> machine, MakeMachine(isa));
  llvm::LLVMContext context;
  context.setDiscardValueNames(form == CodeForm::kObject);
  const std::unique_ptr<llvm::Module> module = GenerateLlvm(source, isa, context);
  module->setTargetTriple(kTriple);
  module->setDataLayout(machine->createDataLayout());

  llvm::SmallVector<char, 0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  // LLVM aborts on invalid IR, so it never gets any.
  if (llvm::verifyModule(*module, &stream)) return Bug("invalid LLVM IR: ", stream.str().str());
  if (form == CodeForm::kLlvmText) {
    module->print(stream, nullptr);
    return stream.str().str();
  }
  llvm::legacy::PassManager passes;
  const auto type = form == CodeForm::kObject ? llvm::CodeGenFileType::ObjectFile
                                              : llvm::CodeGenFileType::AssemblyFile;
  if (machine->addPassesToEmitFile(passes, stream, nullptr, type))
    return Bug("LLVM cannot emit code");
  passes.run(*module);
  return std::string(bytes.begin(), bytes.end());
}

absl::string_view LlvmVersion() { return LLVM_VERSION_STRING; }

}  // namespace tilejit::cpu
