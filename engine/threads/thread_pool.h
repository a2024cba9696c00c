#pragma once

#include <memory>

#include "backends/task_pool.h"

namespace tilejit::engine {

// A pool on oneTBB, for any number of callers at once. It uses at most `threads` threads, the
// caller's included, and at most one for each CPU; 0 means just that many, within the cgroup's CPU
// quota. None is started before a run has tasks to share, and fewer if the system is short of
// threads or memory. Tasks have their caller's floating-point settings. In a forked child, where
// the threads are gone, it runs serially.
std::unique_ptr<TaskPool> MakeThreadPool(int threads);

}  // namespace tilejit::engine
