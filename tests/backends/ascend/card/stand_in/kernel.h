#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "backends/ascend/program/program.h"
#include "backends/backend.h"
#include "tests/backends/ascend/card/stand_in/include/pto/forward.h"

namespace stand_in {

struct Launch {
  tilejit::ascend::Chip chip;
  int64_t blocks;
  std::vector<uint64_t> arguments;
  std::vector<tilejit::Buffer> memory;  // All that the device can reach.
  uint64_t sync_address;
  bool loses_stores = false;
};

// A binary of the stand-in compiler's, loaded: the printed C++, as host code.
class NativeKernel {
 public:
  static absl::StatusOr<std::shared_ptr<NativeKernel>> Load(absl::string_view binary);
  ~NativeKernel();

  // Runs the code once for each core, and the instructions that it forwards on the simulator.
  absl::Status Run(const Launch& launch) const;

  // With no _mix_aic or _mix_aiv, as the runtime knows it.
  const std::string& name() const { return name_; }
  // Null if it has no code for that kind of core.
  const EntryInfo* half(tilejit::ascend::Core core) const {
    return halves_[static_cast<int>(core)];
  }
  const EntryInfo& any_half() const { return halves_[0] ? *halves_[0] : *halves_[1]; }

 private:
  absl::Status AddObject(absl::string_view entry, absl::string_view library);

  std::string name_;
  const EntryInfo* halves_[2] = {};
  std::vector<std::pair<int, void*>> libraries_;  // Each with the descriptor of its file.
};

}  // namespace stand_in
