// The experts and the linear layer, for a library whose only fast matmul is in f32.
#pragma once

#include <bit>

#include "benchmarks/native/expert_loop.h"

namespace bench {

// out[rows, columns] = x[rows, depth] * transpose(w[columns, depth]), on the calling thread.
void Sgemm(const float* x, const float* w, int64_t rows, int64_t columns, int64_t depth, float* out,
           int64_t out_stride);

// The same with rows [first, first + columns) of w. bf16 is widened a panel at a time: a small one
// that stays in cache for few rows, a large one that repays packing x for many.
inline void MultiplyRows(const Array& w, int64_t copy, int64_t first, int64_t columns,
                         const float* x, int64_t rows, float* out, int64_t out_stride) {
  const int64_t depth = w.columns();
  if (w.Is("f32")) return Sgemm(x, w.Row(first, copy), rows, columns, depth, out, out_stride);

  const int64_t panel = rows == 1 ? 8 : std::clamp<int64_t>(rows / 8 * 24, 24, 512);
  thread_local Eigen::ArrayXf widened;
  if (widened.size() < panel * depth) widened.resize(panel * depth);
  float* const wide = widened.data();
  for (int64_t column = 0; column < columns; column += panel) {
    const int64_t count = std::min(panel, columns - column);
    const uint16_t* const narrow = w.Row<uint16_t>(first + column, copy);
    for (int64_t i = 0; i < count * depth; ++i) {
      wide[i] = std::bit_cast<float>(uint32_t{narrow[i]} << 16);
    }
    Sgemm(x, wide, rows, count, depth, out + column, out_stride);
  }
}

class SgemmExperts final : public ExpertLoop {
 public:
  using ExpertLoop::ExpertLoop;

 private:
  void Multiply(const Array& w, int64_t copy, int expert, const float* x, int64_t rows,
                float* out) override {
    MultiplyRows(w, copy, expert * w.rows(), w.rows(), x, rows, out, w.rows());
  }
};

// Each thread takes a share of the columns, epilogue included.
class SgemmLinear final : public Contender {
 public:
  explicit SgemmLinear(const Layer& layer)
      : w_(layer.weights["up"]), bias_(layer.weights["up_bias"]) {}

  void Prepare(const Arrays& batch, int) override {
    x_ = batch["x"];
    y_ = batch["y"];
  }

  void Run(int64_t copy) override {
#pragma omp parallel
    {
      const auto edge = [&](int thread) { return w_.rows() * thread / omp_get_num_threads(); };
      const int64_t first = edge(omp_get_thread_num());
      const int64_t columns = edge(omp_get_thread_num() + 1) - first;
      MultiplyRows(w_, copy, first, columns, x_.Row(0), x_.rows(), y_.Row(0) + first, w_.rows());
      for (int64_t row = 0; row < y_.rows(); ++row) {
        Floats y(y_.Row(row) + first, columns);
        y += Floats(bias_.Row(0) + first, columns);
        y = 0.5f * y * (1 + (0.7978845608f * (y + 0.044715f * y.cube())).tanh());
      }
    }
  }

 private:
  const Array w_, bias_;
  Array x_, y_;
};

}  // namespace bench
