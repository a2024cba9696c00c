#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

#include "backends/task_pool.h"
#include "engine/function.h"
#include "engine/options.h"
#include "tests/conformance/harness/compare.h"
#include "tests/conformance/harness/data.h"
#include "tests/conformance/harness/memory.h"
#include "tests/conformance/reference/array.h"

namespace tilejit::conformance {

using Arrays = std::vector<reference::Array>;

// One graph on one target, with no fallback and no disk cache. An instruction set whose name ends
// in "-qemu" runs there.
class Subject {
 public:
  static absl::StatusOr<Subject> Make(engine::Options options, absl::string_view text);

  const ir::Graph& graph() const { return function_->graph(); }
  engine::Counters counters() const { return function_->counters(); }
  engine::Function& function() const { return *function_; }

  // The tensors take the `layouts` in turn, inputs first. Outputs and workspace start poisoned. It
  // is kDataLoss if a gap is written, a failed call writes anything, or another target runs.
  absl::StatusOr<Arrays> Run(const Arrays& inputs, absl::Span<const Layout> layouts,
                             TaskPool* pool = nullptr,
                             engine::Communicator* communicator = nullptr);
  absl::StatusOr<Arrays> RunOnViews(absl::Span<const engine::Tensor> inputs,
                                    absl::Span<const Layout> layouts, TaskPool* pool = nullptr,
                                    engine::Communicator* communicator = nullptr);
  // As Run, but each output that is named NAME_updated takes the memory of the input NAME.
  absl::StatusOr<Arrays> RunInPlace(const Arrays& inputs, absl::Span<const Layout> layouts,
                                    TaskPool* pool = nullptr);

  // Compares the target with the reference on random inputs, and again in place if an output's name
  // asks for that. If the reference finds the call to be
  // an error, so must the target.
  absl::Status Check(const Sizes& sizes, absl::Span<const Layout> layouts, uint64_t seed,
                     Sharpness& sharpness);
  // Compares each output with `wanted`.
  absl::Status CompareOutputs(const Arrays& got, const Arrays& wanted) const;

 private:
  Subject(engine::Target target, std::unique_ptr<engine::Function> function)
      : target_(target), function_(std::move(function)) {}

  std::optional<int> UpdateOf(int input) const;
  absl::StatusOr<Arrays> RunInto(absl::Span<const engine::Tensor> inputs,
                                 std::map<int, StoredTensor> given_outputs,
                                 absl::Span<const Layout> layouts, TaskPool* pool,
                                 engine::Communicator* communicator);
  absl::Status CheckWhatRan(bool has_elements) const;

  engine::Target target_;
  std::unique_ptr<engine::Function> function_;
};

}  // namespace tilejit::conformance
