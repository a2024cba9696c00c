#include "backends/cpu/jit/loader.h"

#include <optional>

#include "llvm/ExecutionEngine/Orc/Core.h"
#include "llvm/ExecutionEngine/Orc/ObjectLinkingLayer.h"

#include "backends/cpu/jit/code_names.h"
#include "backends/cpu/jit/kernel_table.h"
#include "backends/cpu/jit/llvm_guard.h"
#include "ir/support/status.h"

namespace tilejit::cpu {
namespace {

namespace orc = llvm::orc;

// Several times the most that ORC was seen to take.
constexpr int64_t kSessionBytes = 256 << 10;
constexpr int64_t kBytesPerObjectByte = 32;

// Notes where the linker puts each section and function.
class Surveyor final : public orc::ObjectLinkingLayer::Plugin {
 public:
  explicit Surveyor(CodeMap& map) : map_(map) {}

  void modifyPassConfig(orc::MaterializationResponsibility&, llvm::jitlink::LinkGraph&,
                        llvm::jitlink::PassConfiguration& passes) override {
    // Were unused code dropped, the rest would no longer lie as it does in the object.
    passes.PrePrunePasses.emplace_back(llvm::jitlink::markAllSymbolsLive);
    passes.PostAllocationPasses.emplace_back([this](llvm::jitlink::LinkGraph& graph) {
      for (const llvm::jitlink::Section& section : graph.sections()) {
        const uint64_t address = llvm::jitlink::SectionRange(section).getStart().getValue();
        map_.sections[section.getName().str()] = address;
      }
      for (const llvm::jitlink::Symbol* symbol : graph.defined_symbols()) {
        if (!symbol->isCallable() || !symbol->hasName()) continue;
        map_.functions.push_back(
            {symbol->getName().str(), symbol->getAddress().getValue(), symbol->getSize()});
      }
      return llvm::Error::success();
    });
  }
  llvm::Error notifyFailed(orc::MaterializationResponsibility&) override {
    return llvm::Error::success();
  }
  llvm::Error notifyRemovingResources(orc::JITDylib&, orc::ResourceKey) override {
    return llvm::Error::success();
  }
  void notifyTransferringResources(orc::JITDylib&, orc::ResourceKey, orc::ResourceKey) override {}

 private:
  CodeMap& map_;
};

// An object that ORC has linked. Making, linking and destroying one all enter LLVM.
class LinkedObject {
 public:
  explicit LinkedObject(std::unique_ptr<orc::ExecutorProcessControl> process)
      : session_(std::move(process)), linker_(session_) {
    // ORC would print these.
    session_.setErrorReporter(
        [this](llvm::Error error) { reported_ += toString(std::move(error)) + "; "; });
    linker_.addPlugin(std::make_unique<Surveyor>(map_));
  }
  LinkedObject(const LinkedObject&) = delete;
  LinkedObject& operator=(const LinkedObject&) = delete;
  ~LinkedObject() {
    names_.reset();
    consumeError(session_.endSession());
  }

  absl::Status Link(absl::string_view object) {
    orc::JITDylib& library = session_.createBareJITDylib("kernels");
    if (llvm::Error error = linker_.add(
            library, llvm::MemoryBuffer::getMemBufferCopy({object.data(), object.size()}))) {
      return Failure(std::move(error));
    }
    auto symbol = session_.lookup({&library}, kKernelTableSymbol);
    if (!symbol) return Failure(symbol.takeError());
    table_ = symbol->getAddress().toPtr<const KernelTable*>();
    names_.emplace(object, std::exchange(map_, {}));
    return absl::OkStatus();
  }

  const KernelTable* table() const { return table_; }

 private:
  // A refusal, since the usual cause is a system that forbids executable memory.
  absl::Status Failure(llvm::Error error) const {
    return Refused("cannot load generated code: ", reported_, toString(std::move(error)));
  }

  std::string reported_;
  CodeMap map_;
  std::optional<CodeNames> names_;
  orc::ExecutionSession session_;
  orc::ObjectLinkingLayer linker_;
  const KernelTable* table_ = nullptr;
};

class LoadedObject final : public LoadedCode {
 public:
  explicit LoadedObject(std::unique_ptr<LinkedObject> linked)
      : linked_(std::move(linked)), table_(linked_->table()) {}
  ~LoadedObject() override {
    // Ending a session allocates, so without the memory for that the code has to stay.
    const MemoryClaim claim(HeapFootprint(kSessionBytes));
    if (claim.granted()) linked_.reset();
    [[maybe_unused]] const LinkedObject* const kept = linked_.release();
  }

  int64_t scratch_bytes() const override { return table_->scratch_bytes; }

  absl::Status Launch(const LaunchRequest& request) const override {
    return LaunchTogether({&request, 1});
  }

  absl::Status LaunchTogether(absl::Span<const LaunchRequest> requests) const override {
    int64_t tasks = 0;
    for (const LaunchRequest& request : requests) {
      if (request.kernel >= table_->count)
        return Bug("the plan names a kernel that the code lacks");
      tasks += request.tasks;
    }
    requests[0].pool->Run(tasks, [&](int64_t task, int worker) {
      const LaunchRequest* request = requests.data();
      for (; task >= request->tasks; ++request) task -= request->tasks;
      table_->kernels[request->kernel](request->buffers.data(), request->symbols.data(),
                                       request->scratch + worker * table_->scratch_bytes, task,
                                       request->halvings);
    });
    return absl::OkStatus();
  }

 private:
  std::unique_ptr<LinkedObject> linked_;
  const KernelTable* const table_;
};

absl::StatusOr<std::unique_ptr<LoadedCode>> LinkAndLoad(absl::string_view object) {
  // Linking happens on the calling thread: we start none.
  auto process = orc::SelfExecutorProcessControl::Create(
      nullptr, std::make_unique<orc::InPlaceTaskDispatcher>());
  if (!process) return Refused("cannot start ORC: ", toString(process.takeError()));
  auto linked = std::make_unique<LinkedObject>(std::move(*process));
  TJ_RETURN_IF_ERROR(linked->Link(object));
  return std::make_unique<LoadedObject>(std::move(linked));
}

}  // namespace

absl::StatusOr<std::unique_ptr<LoadedCode>> LoadObject(absl::string_view object) {
  return EnterLlvm(kSessionBytes + kBytesPerObjectByte * object.size(),
                   [&] { return LinkAndLoad(object); });
}

}  // namespace tilejit::cpu
