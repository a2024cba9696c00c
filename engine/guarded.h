#pragma once

#include <exception>
#include <new>

#include "absl/status/status.h"

#include "ir/support/status.h"

namespace tilejit::engine {

// Returns work(), which is a Status or a StatusOr, or else what it threw as one.
template <typename Work>
auto Guarded(Work work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("out of memory; split the call, or free some memory");
  } catch (const std::exception& error) {
    return Bug(error.what());
  }
}

}  // namespace tilejit::engine
