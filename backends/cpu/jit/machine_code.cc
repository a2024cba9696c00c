#include "backends/cpu/jit/machine_code.h"

#include <algorithm>
#include <mutex>
#include <optional>

#include "llvm/Config/llvm-config.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/IR/Verifier.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include "backends/cpu/emit/codegen.h"
#include "backends/cpu/jit/llvm_guard.h"
#include "ir/support/status.h"

namespace tilejit::cpu {
namespace {

const char* TripleOf(const Isa& isa) {
  return isa.machine.family == Isa::Family::kX86 ? "x86_64-unknown-linux-gnu"
                                                 : "aarch64-unknown-linux-gnu";
}

// We write instructions in an order that fits the registers, and the processor reorders them as it
// runs. LLVM's own reordering only adds spills. These switches are global, but this LLVM is ours.
void KeepInstructionOrder() {
  for (const char* name : {"enable-misched", "x86-machine-combiner", "aarch64-enable-mcr"}) {
    llvm::cl::Option* option = llvm::cl::getRegisteredOptions().lookup(name);
    if (option) option->addOccurrence(0, name, "false");
  }
}

absl::StatusOr<std::unique_ptr<llvm::TargetMachine>> MakeMachine(const Isa& isa) {
  static std::once_flag registered;
  std::call_once(registered, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    KeepInstructionOrder();
  });
  std::string error;
  const llvm::Target* target = llvm::TargetRegistry::lookupTarget(TripleOf(isa), error);
  if (!target) return Refused("LLVM cannot generate ", isa.name, " code here: ", error);
  llvm::TargetOptions options;
  options.MCOptions.AsmVerbose = true;  // Listings mark loops and spills.
  // Only where we wrote a multiply-add, so that a loop's body and its tail round alike.
  options.AllowFPOpFusion = llvm::FPOpFusion::Standard;
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      TripleOf(isa), std::string(isa.machine.cpu), std::string(isa.machine.features), options,
      llvm::Reloc::PIC_, llvm::CodeModel::Small, llvm::CodeGenOptLevel::Default));
}

// These two are several times the most that LLVM 19 was seen to take. A matmul unrolls into
// thousands of instructions, and machine code is made for one function at a time.
int64_t BytesToWrite(const ir::tile::Region& region) {
  int64_t bytes = 0;
  for (const ir::tile::Op& op : region) {
    bytes += op.As<ir::tile::op::Mma>() ? 4 << 20 : 32 << 10;
    if (const ir::tile::Region* body = BodyOf(op)) bytes += BytesToWrite(*body);
  }
  return bytes;
}

int64_t BytesToEmit(const llvm::Module& module) {
  int64_t total = 0, longest = 0;
  for (const llvm::Function& function : module) {
    const int64_t instructions = function.getInstructionCount();
    total += instructions;
    longest = std::max(longest, instructions);
  }
  return (8 << 20) + 512 * total + 8192 * longest;
}

absl::StatusOr<std::string> EmitModule(llvm::Module& module, const Isa& isa, CodeForm form) {
  TJ_ASSIGN_OR_RETURN(const std::unique_ptr<llvm::TargetMachine> machine, MakeMachine(isa));
  module.setTargetTriple(TripleOf(isa));
  module.setDataLayout(machine->createDataLayout());

  llvm::SmallVector<char, 0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  // LLVM aborts on invalid IR, so it never gets any.
  if (llvm::verifyModule(module, &stream)) return Bug("invalid LLVM IR: ", stream.str().str());
  if (form == CodeForm::kLlvmText) {
    module.print(stream, nullptr);
    return stream.str().str();
  }
  llvm::legacy::PassManager passes;
  const auto type = form == CodeForm::kObject ? llvm::CodeGenFileType::ObjectFile
                                              : llvm::CodeGenFileType::AssemblyFile;
  if (machine->addPassesToEmitFile(passes, stream, nullptr, type))
    return Bug("LLVM cannot emit code");
  passes.run(module);
  return std::string(bytes.begin(), bytes.end());
}

}  // namespace

absl::StatusOr<std::string> GenerateCode(const ir::tile::Module& source, const Isa& isa,
                                         CodeForm form) {
  int64_t bytes_to_write = 1 << 20;
  for (const ir::tile::Kernel& kernel : source.kernels) bytes_to_write += BytesToWrite(kernel.body);
  std::optional<llvm::LLVMContext> context;  // It owns the module.
  llvm::Module* module = nullptr;
  TJ_RETURN_IF_ERROR(EnterLlvm(bytes_to_write, [&] {
    context.emplace().setDiscardValueNames(form == CodeForm::kObject);
    module = GenerateLlvm(source, isa, *context).release();
    return absl::OkStatus();
  }));
  return EnterLlvm(BytesToEmit(*module), [&] {
    absl::StatusOr<std::string> code = EmitModule(*module, isa, form);
    context.reset();
    return code;
  });
}

absl::string_view LlvmVersion() { return LLVM_VERSION_STRING; }

}  // namespace tilejit::cpu
