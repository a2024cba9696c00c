#pragma once

#include <cstddef>
#include <optional>

#include "absl/types/span.h"

#include "backends/task_pool.h"

namespace tilejit::engine {

class Communicator;

// What the host lends to one call. For whatever it leaves out, the engine uses its own.
struct CallContext {
  TaskPool* pool = nullptr;
  std::optional<absl::Span<std::byte>> workspace;  // Of any alignment.
  // For a graph that spans ranks. With none, this is the only rank.
  Communicator* communicator = nullptr;
  void* stream = nullptr;  // An aclrtStream. With one, a call on a device may only be enqueued.
};

}  // namespace tilejit::engine
