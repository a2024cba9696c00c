// A mixture-of-experts layer for a library that only multiplies matrices.
#pragma once

#include <omp.h>

#include <algorithm>
#include <numeric>
#include <vector>

#include "Eigen/Core"

#include "benchmarks/native/contender.h"

namespace bench {

using Floats = Eigen::Map<Eigen::ArrayXf>;

// Rows are sorted by expert, and the threads take whole experts, the busiest first. That scales
// better than threading each small matmul.
class ExpertLoop : public Contender {
 public:
  explicit ExpertLoop(const Layer& layer)
      : weights_(layer.weights),
        experts_(weights_["up"].matrices()),
        inner_(weights_["up"].rows()),
        hidden_(weights_["up"].columns()) {}

  void Prepare(const Arrays& batch, int threads) override {
    batch_ = batch;
    top_k_ = batch["ids"].columns();
    slots_.assign(experts_, {});
    place_.assign(batch["ids"].rows() * top_k_, 0);
    results_.setZero(place_.size() * hidden_);
    Sort();
    const int64_t most_rows = slots_[order_[0]].size();
    scratch_.assign(threads, Eigen::ArrayXf::Zero(most_rows * (hidden_ + 2 * inner_)));
    for (const std::vector<int>& slots : slots_) {
      if (!slots.empty()) ExpectRows(slots.size());
    }
  }

  void Run(int64_t copy) override {
    Sort();
    const Array& y = batch_["y"];
    const float* const shares = batch_["weights"].Row(0);
#pragma omp parallel
    {
#pragma omp for schedule(dynamic)
      for (size_t i = 0; i < order_.size(); ++i) RunExpert(order_[i], copy);
#pragma omp for
      for (int64_t token = 0; token < y.rows(); ++token) {
        Floats sum(y.Row(token), hidden_);
        sum.setZero();
        for (int64_t slot = token * top_k_; slot < (token + 1) * top_k_; ++slot) {
          sum += shares[slot] * results_.segment(place_[slot] * hidden_, hidden_);
        }
      }
    }
  }

 protected:
  // Some expert will have this many rows.
  virtual void ExpectRows(int64_t /*rows*/) {}
  // out = x * transpose(w[expert]), on the calling thread.
  virtual void Multiply(const Array& w, int64_t copy, int expert, const float* x, int64_t rows,
                        float* out) = 0;

 private:
  void Sort() {
    for (std::vector<int>& slots : slots_) slots.clear();
    const int32_t* const ids = batch_["ids"].Row<int32_t>(0);
    for (size_t slot = 0; slot < place_.size(); ++slot) slots_[ids[slot]].push_back(slot);
    order_.clear();
    int64_t next = 0;
    for (int expert = 0; expert < experts_; ++expert) {
      if (!slots_[expert].empty()) order_.push_back(expert);
      for (int slot : slots_[expert]) place_[slot] = next++;
    }
    std::ranges::sort(order_, std::greater(), [&](int expert) { return slots_[expert].size(); });
  }

  void RunExpert(int expert, int64_t copy) {
    const std::vector<int>& slots = slots_[expert];
    const int64_t rows = slots.size();
    float* const x = scratch_[omp_get_thread_num()].data();
    Floats g(x + rows * hidden_, rows * inner_);
    Floats u(g.data() + g.size(), rows * inner_);
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(batch_["x"].Row(slots[row] / top_k_), hidden_, x + row * hidden_);
    }
    const auto project = [&](const std::string& name, const float* in, float* out) {
      Multiply(weights_[name], copy, expert, in, rows, out);
      const Array* const bias = weights_.Find(name + "_bias");
      for (int64_t row = 0; bias && row < rows; ++row) {
        const int64_t width = bias->columns();
        Floats(out + row * width, width) += Floats(bias->Row(expert), width);
      }
    };
    project("gate", x, g.data());
    project("up", x, u.data());
    if (weights_.Find("up_bias")) {  // gpt-oss
      g = g.min(7.0f);
      g = (u.min(7.0f).max(-7.0f) + 1) * g / (1 + (-1.702f * g).exp());
    } else {
      g = u * g / (1 + (-g).exp());
    }
    project("down", g.data(), &results_[place_[slots[0]] * hidden_]);
  }

  const Arrays weights_;
  const int64_t experts_, inner_, hidden_;
  Arrays batch_;
  int64_t top_k_ = 0;
  std::vector<std::vector<int>> slots_;  // For each expert.
  std::vector<int> order_;               // The experts that have rows.
  std::vector<int64_t> place_;           // Each slot's row in `results_`.
  Eigen::ArrayXf results_;
  std::vector<Eigen::ArrayXf> scratch_;  // For each thread.
};

}  // namespace bench
