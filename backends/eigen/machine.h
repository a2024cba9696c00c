#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"

#include "backends/eigen/evaluate.h"
#include "backends/eigen/kernels.h"
#include "backends/eigen/tensor.h"
#include "backends/task_pool.h"

namespace tilejit::eigen {

// Elements of a tensor that are a fixed step apart.
struct Line {
  const Tensor& tensor;
  Offset first;
  Offset step;
  int64_t count;

  // Up to `most` elements of a row, from `column` on.
  static Line OfRow(const Tensor& tensor, int64_t row, int64_t column, int64_t most);

  // The first element, if the line is contiguous and aligned as the kernels need it; else null.
  std::byte* InPlace() const;
};

// What one call computes with: a build of the kernels, the threads, and their scratch memory.
class Machine {
 public:
  Machine(TaskPool& pool, const EvaluateOptions& options);

  const Kernels& kernels() const { return kernels_; }
  bool batch_invariant() const { return batch_invariant_; }

  // Calls body(item, scratch) for each item, in tasks that are worth waking a thread for. An item
  // touches about `item_elements` elements. The body must not throw.
  void ForEach(int64_t items, int64_t item_elements, int64_t scratch_bytes,
               absl::FunctionRef<void(int64_t item, std::byte* scratch)> body);

  void CopyOut(const Line& line, std::byte* to) const;
  // The line's elements, contiguous and aligned: in place, or else copied to `scratch`.
  const std::byte* Read(const Line& line, std::byte* scratch) const;

 private:
  const Kernels& kernels_;
  TaskPool& pool_;
  const bool batch_invariant_;
  std::shared_ptr<std::byte> scratch_;
  int64_t scratch_bytes_ = 0;  // For each worker.
};

}  // namespace tilejit::eigen
