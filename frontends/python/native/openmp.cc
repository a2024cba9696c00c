#include "frontends/python/native/openmp.h"

#include <dlfcn.h>
#include <nanobind/stl/optional.h>
#include <pthread.h>

#include <atomic>
#include <fstream>
#include <mutex>
#include <optional>
#include <sstream>
#include <string>
#include <thread>
#include <vector>

#include "frontends/python/native/module.h"

namespace tilejit::python {
namespace {

struct Jobs {
  int32_t count;
  tilejit_job job;
  void* state;
  std::atomic<int32_t> taken = 0;
};

void RunJobs(void* openmp, int32_t count, tilejit_job job, void* state) {
  Jobs jobs{count, job, state};
  const auto take = [](void* shared) {
    Jobs& jobs = *static_cast<Jobs*>(shared);
    for (int32_t index; (index = jobs.taken++) < jobs.count;) jobs.job(jobs.state, index);
  };
  if (count <= 1) return take(&jobs);
  // The whole team, even for fewer jobs: GCC's runtime ends the threads that a team leaves out.
  static_cast<const OpenMp*>(openmp)->parallel(take, &jobs, /*threads=*/0, /*flags=*/0);
}

// Whether the process is a fork that has not called exec. Linux knows even of a fork that came
// before this module was loaded.
bool KernelSaysForked() {
  constexpr unsigned kForkNoExec = 0x40;  // PF_FORKNOEXEC
  std::string stat;
  std::getline(std::ifstream("/proc/self/stat"), stat, '\0');
  // After the name come the state, five numbers and the flags.
  std::istringstream fields(stat.substr(stat.rfind(')') + 1));
  std::string skipped;
  for (int field = 0; field < 6; ++field) fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return (flags & kForkNoExec) != 0;
}

// In a fork, GCC's runtime waits for ever for any team that the forking thread had in the parent,
// and there is no asking whether it had one.
bool forked = false;

// The runtimes end the process if a thread of a team fails to start.
bool TeamCanStart(int threads) {
  // The runtime keeps one team for each calling thread.
  thread_local int largest_tried = 1, largest_started = 1;
  if (threads <= largest_tried) return threads <= largest_started;
  largest_tried = threads;
  try {
    std::mutex gate;
    std::vector<std::jthread> probes;
    const std::lock_guard closed(gate);
    for (int i = largest_started; i < threads; ++i) {
      probes.emplace_back([&gate] { const std::lock_guard pass(gate); });
    }
  } catch (const std::exception&) {
    return false;
  }
  largest_started = threads;
  return true;
}

// Looks where the loader would for `library`: among the global symbols, then in what it links.
std::optional<OpenMp> FindOpenMp(const nb::bytes& library) {
  void* found = dlsym(RTLD_DEFAULT, "GOMP_parallel");
  if (void* loaded = found ? nullptr : dlopen(library.c_str(), RTLD_LAZY | RTLD_NOLOAD)) {
    found = dlsym(loaded, "GOMP_parallel");
  }
  if (found == nullptr) return std::nullopt;
  return OpenMp{reinterpret_cast<decltype(OpenMp::parallel)>(found)};
}

}  // namespace

std::optional<tilejit_pool> OpenMp::Pool(int threads) const {
  if (threads > 1 && (forked || !TeamCanStart(threads))) return std::nullopt;
  return tilejit_pool{sizeof(tilejit_pool), threads, &RunJobs, const_cast<OpenMp*>(this)};
}

void BindOpenMp(nb::module_& module) {
  forked = KernelSaysForked();
  pthread_atfork(nullptr, nullptr, [] { forked = true; });
  nb::class_<OpenMp>(module, "OpenMp").def_static("used_by", &FindOpenMp);
}

}  // namespace tilejit::python
