#pragma once

#include <pthread.h>

#include <functional>
#include <optional>

#include "absl/functional/function_ref.h"

namespace tilejit::engine {

// What a thread does. It calls `ready` once, when it has the memory that it cannot do without, and
// takes no Mutex before that. What it throws is dropped.
using ThreadBody = std::function<void(absl::FunctionRef<void()> ready)>;

// Starts a joinable thread that takes no signals, and waits until it is ready or has ended. Returns
// nothing if the system is short of threads or of memory. Every thread of the engine starts here.
std::optional<pthread_t> StartThread(const char* name, ThreadBody body);

// How many of `wanted` more threads the system lets this process have at once.
int CountSpareThreads(int wanted);

// In a library that was loaded with dlopen, a thread's first use of thread-local storage allocates,
// and glibc ends the process if that fails. Throwing std::bad_alloc is such a use.
void AllocateThreadLocals();

}  // namespace tilejit::engine
