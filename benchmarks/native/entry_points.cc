// The C functions through which native.py drives an adapter.
#include <omp.h>

#include <chrono>

#include "benchmarks/native/contender.h"

namespace bench {
namespace {

// Returns null, or the message of what `work` threw, which is empty if it declined.
template <typename Work>
const char* Attempt(Work work) {
  static std::string message;
  try {
    work();
    return nullptr;
  } catch (const Declined&) {
    return "";
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

const char* bench_version() {
  static const std::string version = Version();
  return version.c_str();
}

const char* bench_create(Op op, const char* variant, const char* graph, const Array* weights,
                         size_t count, Contender** out) {
  return Attempt(
      [&] { *out = MakeContender({op, variant, graph, Arrays({weights, count})}).release(); });
}

const char* bench_prepare(Contender* contender, const Array* batch, size_t count, int threads,
                          int64_t* workspace) {
  return Attempt([&] {
    omp_set_num_threads(threads);
    contender->Prepare(Arrays({batch, count}), threads);
    *workspace = contender->WorkspaceBytes();
  });
}

const char* bench_time(Contender* contender, int64_t copy, int64_t repeats, double* seconds) {
  return Attempt([&] {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < repeats; ++i) contender->Run(copy);
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    *seconds = taken.count() / repeats;
  });
}

void bench_destroy(Contender* contender) { delete contender; }
}
#pragma GCC visibility pop

}  // namespace bench
