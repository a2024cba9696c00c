// Computes the splits of one context of the host, on its OpenMP threads.
#pragma once

#include <chrono>
#include <cstddef>
#include <vector>

#include "frontends/ggml/backend/planner.h"

namespace tilejit::ggml::backend {

class Runner {
 public:
  Runner();
  Runner(const Runner&) = delete;

  void set_threads(int threads) { pool_.threads = std::max(threads, 1); }
  void set_abort_callback(ggml_abort_callback callback, void* data) {
    should_abort_ = callback;
    abort_data_ = data;
  }

  ggml_status Compute(const ggml_cgraph& graph);

  // One line on all that has run.
  std::string Summary() const;

 private:
  using Clock = std::chrono::steady_clock;

  Status Run(const Step& step);
  void MoveOverwrittenInputs(const Step& step);

  Planner planner_;
  Pool pool_;
  Context context_;
  ggml_abort_callback should_abort_ = nullptr;
  void* abort_data_ = nullptr;
  std::vector<tilejit_tensor> views_;
  std::vector<std::vector<std::byte>> copies_;
  int64_t splits_ = 0;
  int64_t steps_ = 0;
  int64_t ops_ = 0;
  Clock::duration translating_{};
  Clock::duration finding_{};
  Clock::duration running_{};
};

}  // namespace tilejit::ggml::backend
