#pragma once

#include <cstdlib>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "engine/tensor.h"

namespace tilejit::cli {

// Dense tensors in memory of the tool's own. Their contents start out undefined.
class HostTensors {
 public:
  // Fails at once if they would not fit in this machine's memory.
  static absl::StatusOr<HostTensors> Allocate(absl::Span<const engine::TensorType> types);

  absl::Span<const engine::Tensor> views() const { return views_; }
  char* data(int index) { return memory_[index].get(); }

 private:
  struct Free {
    void operator()(char* memory) const { std::free(memory); }
  };

  std::vector<engine::Tensor> views_;
  std::vector<std::unique_ptr<char, Free>> memory_;
};

}  // namespace tilejit::cli
