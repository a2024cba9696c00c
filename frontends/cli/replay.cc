#include <algorithm>
#include <cstring>
#include <filesystem>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"

#include "backends/ascend/ascend_backend.h"
#include "backends/ascend/card/bundle.h"
#include "engine/device/evidence.h"
#include "engine/threads/thread_pool.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/host_tensors.h"
#include "frontends/cli/print.h"
#include "frontends/cli/setup.h"
#include "frontends/files/mapped_file.h"
#include "ir/support/status.h"

namespace tilejit::cli {
namespace {

// Runs the kernels that a failure's folder holds, and not what this build would make of its graph.
class Replayer {
 public:
  explicit Replayer(const std::string& folder) : folder_(folder) {}

  absl::Status Run(const engine::Options& options) {
    TJ_ASSIGN_OR_RETURN(const std::string call, ReadText({.file = PathOf(engine::kCallFile)}));
    TJ_ASSIGN_OR_RETURN(call_, engine::RecordedCall::Parse(call, PathOf(engine::kCallFile)));
    for (const auto& [name, value] : call_.symbols) symbols_.push_back(value);
    TJ_ASSIGN_OR_RETURN(const std::string plan, ReadText({.file = PathOf(engine::kPlanFile)}));
    const absl::StatusOr<ir::Plan> parsed =
        ir::ParsePlan(plan, symbols_.size(), call_.inputs.size(), call_.outputs.size());
    if (!parsed.ok()) return BadInput(PathOf(engine::kPlanFile), ": ", parsed.status().message());
    plan_ = *parsed;
    TJ_ASSIGN_OR_RETURN(const std::string program,
                        ReadText({.file = PathOf(ascend::card::Bundle::kProgram)}));
    std::string caution;
    TJ_ASSIGN_OR_RETURN(const std::unique_ptr<LoadedCode> code,
                        ascend::LoadForReplay(Name(call_.target), options.cores, program, caution));
    if (!caution.empty()) {
      PrintMessage("note", "this tilejit would not launch these kernels on a card: " + caution);
    }
    if (const auto error = ReadText({.file = PathOf(engine::kErrorFile)}); error.ok()) {
      PrintMessage("recorded", absl::StripAsciiWhitespace(*error));
    }
    TJ_RETURN_IF_ERROR(SetUpMemory());
    return LaunchAll(*code, *engine::MakeThreadPool(options.threads));
  }

 private:
  std::string PathOf(absl::string_view file) const { return absl::StrCat(folder_, "/", file); }

  absl::Status SetUpMemory() {
    std::vector<engine::RecordedCall::Tensor> tensors = call_.inputs;
    tensors.insert(tensors.end(), call_.outputs.begin(), call_.outputs.end());
    for (const ir::Plan::Temporary& temporary : plan_.temporaries) {
      tensors.push_back({.bytes = temporary.bytes.Evaluate(symbols_)});
    }
    std::vector<engine::TensorType> types;
    for (const auto& [name, bytes, slices] : tensors) {
      if (bytes < 0 || slices > kMostSlices)
        return BadInput(folder_, " has a size that no call has");
      types.push_back({ir::DType::kU8, {std::max<int64_t>(slices, 1), bytes}});
    }
    TJ_ASSIGN_OR_RETURN(memory_, HostTensors::Allocate(types));
    for (int i = 0; i < tensors.size(); ++i) {
      const auto& [name, bytes, slices] = tensors[i];
      const int64_t total = types[i].shape[0] * bytes;
      std::memset(memory_.data(i), 0, total);
      if (i < call_.inputs.size()) TJ_RETURN_IF_ERROR(ReadInput(i, total));
      std::vector<void*>& table = tables_.emplace_back();
      for (int64_t slice = 0; slice < slices; ++slice)
        table.push_back(memory_.data(i) + slice * bytes);
      buffers_.push_back(
          {slices > 0 ? static_cast<void*>(table.data()) : memory_.data(i), bytes, slices});
    }
    return absl::OkStatus();
  }

  absl::Status ReadInput(int input, int64_t bytes) {
    const std::string path = PathOf(engine::InputFile(input));
    if (!std::filesystem::exists(path)) {
      PrintMessage("note", call_.inputs[input].name + " was not kept, and is taken to be zeros");
      return absl::OkStatus();
    }
    TJ_ASSIGN_OR_RETURN(const files::MappedFile file, files::MapFile(path));
    if (file.bytes.size() != bytes)
      return BadInput(path, " has ", file.bytes.size(), " bytes, not ", bytes);
    file.bytes.copy(memory_.data(input), bytes);
    return absl::OkStatus();
  }

  absl::Status LaunchAll(const LoadedCode& code, TaskPool& pool) const {
    // By ir::BufferRef::Kind.
    const size_t firsts[] = {0, call_.inputs.size(), call_.inputs.size() + call_.outputs.size()};
    int64_t launched = 0;
    for (int kernel = 0; kernel < plan_.launches.size(); ++kernel) {
      const ir::Plan::Launch& launch = plan_.launches[kernel];
      if (launch.exchange) {
        return Refused(Count(launched, "kernel"), " ran with no fault, but ", launch.name,
                       " needs the other ranks; run graph.tj on ", Name(call_.target), "-sim");
      }
      std::vector<Buffer> buffers;
      for (const auto [kind, index] : launch.buffers)
        buffers.push_back(buffers_[firsts[kind] + index]);
      const int64_t tasks = launch.TaskCount(symbols_);
      if (tasks == 0) continue;
      int64_t cycles = 0;
      TJ_RETURN_IF_ERROR(code.Launch({kernel, tasks, buffers, symbols_, &pool, nullptr, &cycles}));
      ++launched;
    }
    std::cout << "The simulator ran " << Count(launched, "kernel") << " with no fault. Unless the "
              << "data was to blame, suspect the toolchain, the runtime or the card: "
              << "'tilejit doctor' tests them.\n";
    return absl::OkStatus();
  }

  static constexpr int64_t kMostSlices = 1 << 24;

  const std::string& folder_;
  engine::RecordedCall call_;
  ir::Plan plan_;
  std::vector<int64_t> symbols_;
  HostTensors memory_;
  std::vector<std::vector<void*>> tables_;
  std::vector<Buffer> buffers_;  // Inputs, outputs and temporaries.
};

}  // namespace

absl::Status Replay(const Arguments& arguments) {
  return Replayer(arguments.file).Run(arguments.engine);
}

}  // namespace tilejit::cli
