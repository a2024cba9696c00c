// Repeats calls of the C interface with no interpreter between them. c_calls.py loads it.
#include <chrono>

#include "tilejit/tilejit.h"

// Returns the seconds that one call took, or a negative number if a call failed.
extern "C" TILEJIT_API double sweep_time(tilejit_function* function, const tilejit_tensor* tensors,
                                         size_t inputs, size_t outputs, int64_t repeats) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  for (int64_t i = 0; i < repeats; ++i) {
    const tilejit_status status =
        tilejit_function_call(function, tensors, inputs, tensors + inputs, outputs, nullptr);
    if (status != TILEJIT_OK) return -1;
  }
  return std::chrono::duration<double>(Clock::now() - start).count() / repeats;
}
