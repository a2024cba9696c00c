#pragma once

#include <optional>

#include "tilejit/tilejit.h"

namespace tilejit::python {

// The OpenMP runtime that another library has loaded. We link none: a second one would bring its
// own threads.
struct OpenMp {
  // GOMP_parallel, which the runtimes of GCC, LLVM and Intel all export.
  void (*parallel)(void (*body)(void*), void* state, unsigned threads, unsigned flags);

  // The calling thread's team, which has this many threads. Returns nothing if using it could hang
  // or end the process.
  std::optional<tilejit_pool> Pool(int threads) const;
};

}  // namespace tilejit::python
