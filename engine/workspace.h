#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/types/span.h"

#include "engine/append_only_list.h"

namespace tilejit::engine {

// Memory for calls whose host lends none. There is one block for each call in flight, and blocks
// are kept, so a warm call neither allocates nor meets fresh pages.
class Workspaces {
 public:
  class Block {
   public:
    absl::Span<std::byte> memory() const { return {data_.get(), bytes_}; }

   private:
    friend class Workspaces;
    struct Free {
      void operator()(std::byte* data) const { std::free(data); }
    };

    std::atomic<bool> lent_ = true;
    std::unique_ptr<std::byte, Free> data_;
    size_t bytes_ = 0;
  };

  struct GiveBack {
    void operator()(Block* block) const { block->lent_.store(false, std::memory_order_release); }
  };
  using Loan = std::unique_ptr<Block, GiveBack>;

  // At least `bytes`, with any contents and alignment.
  absl::StatusOr<Loan> Borrow(int64_t bytes);

 private:
  AppendOnlyList<Block> blocks_;
};

}  // namespace tilejit::engine
