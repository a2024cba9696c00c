#include "tests/conformance/qemu/qemu_backend.h"

#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "llvm-c/Target.h"

#include "backends/cpu/cpu_backend.h"
#include "ir/support/status.h"
#include "tests/support/temp_folder.h"

namespace tilejit::conformance {
namespace {

constexpr uint64_t kImageAddress = uint64_t{1} << 32;

struct ImageHeader {
  int64_t kernel;
  int64_t tasks;
  void* buffers;
  void* symbols;
  int64_t halvings;
};

// All the memory of one launch, as the Arm program will see it.
class Image {
 public:
  explicit Image(const LaunchRequest& request) : bytes_(sizeof(ImageHeader), 0) {
    std::vector<Buffer> buffers(request.buffers.begin(), request.buffers.end());
    for (Buffer& buffer : buffers) {
      if (buffer.slices == 0) {
        buffer.data = Share(buffer.data, buffer.bytes);
        continue;
      }
      std::vector<void*> slices(buffer.slices);
      std::memcpy(slices.data(), buffer.data, buffer.slices * sizeof(void*));
      for (void*& slice : slices) slice = Share(slice, buffer.bytes);
      buffer.data = Append(slices.data(), buffer.slices * sizeof(void*));
    }
    const ImageHeader header{
        request.kernel, request.tasks, Append(buffers.data(), buffers.size() * sizeof(Buffer)),
        Append(request.symbols.data(), request.symbols.size() * sizeof(int64_t)), request.halvings};
    std::memcpy(bytes_.data(), &header, sizeof header);
  }

  const std::string& bytes() const { return bytes_; }

  // Only what the program changed is written back: inputs may be read-only.
  void CopyBack(const std::string& after) const {
    for (const Shared& shared : shared_) {
      for (size_t i = 0; i < shared.size; ++i) {
        if (after[shared.at + i] != bytes_[shared.at + i]) shared.home[i] = after[shared.at + i];
      }
    }
  }

 private:
  struct Shared {
    char* home;
    size_t at;
    size_t size;
  };

  void* Append(const void* data, size_t size) {
    bytes_.resize(ir::RoundUp(bytes_.size(), ir::Plan::kAlignment));
    void* address = reinterpret_cast<void*>(kImageAddress + bytes_.size());
    bytes_.append(static_cast<const char*>(data), size);
    return address;
  }
  void* Share(void* data, size_t size) {
    void* address = Append(data, size);
    shared_.push_back({static_cast<char*>(data), bytes_.size() - size, size});
    return address;
  }

  std::string bytes_;
  std::vector<Shared> shared_;
};

absl::Status RunProgram(std::vector<std::string> command, int input = STDIN_FILENO) {
  std::vector<char*> words;
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
  pid_t child = 0;
  int status = posix_spawn(&child, words[0], &actions, nullptr, words.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (status == 0) waitpid(child, &status, 0);
  return status == 0 ? absl::OkStatus() : Bug(command[0], " failed with status ", status);
}

class ArmProgram final : public LoadedCode {
 public:
  explicit ArmProgram(std::string model) : model_(std::move(model)) {}

  absl::Status Link(absl::string_view object) const {
    std::ofstream(Path("kernels.o"), std::ios::binary) << object;
    return RunProgram(
        {TILEJIT_LLD, "--threads=1", TILEJIT_ARM_RUNNER, Path("kernels.o"), "-o", Path("run")});
  }

  int64_t scratch_bytes() const override { return 0; }

  absl::Status Launch(const LaunchRequest& request) const override {
    const Image image(request);
    std::string after(image.bytes().size(), 0);
    const int file = memfd_create("image", MFD_CLOEXEC);
    const absl::Cleanup closer = [file] { close(file); };
    if (write(file, image.bytes().data(), after.size()) != after.size())
      return Bug("cannot write the image");
    TJ_RETURN_IF_ERROR(RunProgram({TILEJIT_QEMU, "-cpu", model_, Path("run")}, file));
    if (pread(file, after.data(), after.size(), 0) != after.size())
      return Bug("cannot read the image");
    image.CopyBack(after);
    return absl::OkStatus();
  }

 private:
  std::string Path(const char* name) const { return folder_ / name; }

  const std::string model_;
  const test::TempFolder folder_;
};

class QemuBackend final : public Backend {
 public:
  explicit QemuBackend(const cpu::Isa& isa)
      : cpu_(cpu::MakeBackendFor(isa)),
        model_(isa.Has("+dotprod") ? "neoverse-n1" : "cortex-a72") {}

  std::string Fingerprint() const override { return cpu_->Fingerprint(); }
  absl::StatusOr<Compiled> Compile(const ir::PrimitiveGraph& graph,
                                   const CompileOptions& options) const override {
    return cpu_->Compile(graph, options);
  }
  ir::Packing PackingFor(ir::DType left, ir::DType weight) const override {
    return cpu_->PackingFor(left, weight);
  }
  absl::StatusOr<std::vector<Listing>> Emit(const ir::PrimitiveGraph& graph,
                                            const CompileOptions& options,
                                            absl::string_view stage) const override {
    return cpu_->Emit(graph, options, stage);
  }
  absl::StatusOr<std::unique_ptr<LoadedCode>> Load(absl::string_view code) const override {
    auto program = std::make_unique<ArmProgram>(model_);
    TJ_RETURN_IF_ERROR(program->Link(code));
    return program;
  }

 private:
  const std::unique_ptr<Backend> cpu_;
  const std::string model_;
};

}  // namespace

std::unique_ptr<Backend> MakeQemuBackend(absl::string_view isa) {
  // The library itself holds only the host's code generator.
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  return std::make_unique<QemuBackend>(*cpu::FindIsa(isa));
}

}  // namespace tilejit::conformance
