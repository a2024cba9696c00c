#pragma once

#include "benchmarks/native/contender.h"

namespace bench {

// One row of RMSNorm + residual, or of softmax, which has only x and y.
struct Row {
  int64_t width;
  float* x;
  float* y;
  float* residual;
  float* sum;
  float* gamma;
};

// Shares the rows among the threads.
class RowLoop final : public Contender {
 public:
  RowLoop(const Layer& layer, void (*body)(const Row&))
      : gamma_(layer.op == Op::kRmsNorm ? layer.weights["gamma"].Row(0) : nullptr), body_(body) {}

  void Prepare(const Arrays& batch, int threads) override {
    rows_.clear();
    for (int64_t i = 0; i < batch["x"].rows(); ++i) {
      const auto row = [&](const char* name) {
        return batch.Find(name) ? batch[name].Row(i) : nullptr;
      };
      rows_.push_back(
          {batch["x"].columns(), row("x"), row("y"), row("residual"), row("sum"), gamma_});
    }
    parallel_ = threads > 1 && rows_.size() > 1;
  }

  void Run(int64_t) override {
    if (!parallel_) {
      for (const Row& row : rows_) body_(row);
      return;
    }
#pragma omp parallel for
    for (size_t i = 0; i < rows_.size(); ++i) body_(rows_[i]);
  }

 private:
  float* const gamma_;
  void (*const body_)(const Row&);
  std::vector<Row> rows_;
  bool parallel_ = false;
};

}  // namespace bench
