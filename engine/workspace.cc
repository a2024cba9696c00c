#include "engine/workspace.h"

#include <algorithm>

#include "absl/strings/str_cat.h"

namespace tilejit::engine {

absl::StatusOr<Workspaces::Loan> Workspaces::Borrow(int64_t bytes) {
  Block* idle = blocks_.Find([](Block& block) {
    return !block.lent_.load(std::memory_order_relaxed) &&
           !block.lent_.exchange(true, std::memory_order_acquire);
  });
  Loan block(idle ? idle : &blocks_.Add());
  if (block->bytes_ >= bytes) return block;

  // Doubling keeps a rising token count from allocating at each step. The pages that no call
  // reaches cost no memory.
  const size_t needed = bytes;
  const size_t doubled = std::max(needed, 2 * block->bytes_);
  block->data_.reset();
  block->bytes_ = 0;
  for (size_t size : {doubled, needed}) {
    block->data_.reset(static_cast<std::byte*>(std::malloc(size)));
    if (block->data_ != nullptr) {
      block->bytes_ = size;
      return block;
    }
  }
  return absl::ResourceExhaustedError(absl::StrCat("out of memory: the call needs a workspace of ",
                                                   bytes, " bytes; split it into smaller calls"));
}

}  // namespace tilejit::engine
