// Times a mixture-of-experts layer as a custom op inside ggml, beside the same layer built from
// ggml_mul_mat_id, and fails if their results differ.
//
// usage: ggml_op_benchmark [THREADS]
#include <ggml-alloc.h>
#include <ggml-backend.h>
#include <ggml-cpp.h>
#include <ggml-cpu.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <optional>
#include <random>
#include <thread>
#include <tilejit/ggml.hpp>
#include <vector>

namespace {

// Qwen3-30B-A3B.
constexpr int kHidden = 2048, kInner = 768, kExperts = 128, kSlots = 8;
// Both sides round the activations to int8, with scales that differ in their last bits. Where that
// tips a code of the second rounding, it moves by up to 1/127 of its group's peak.
constexpr double kTolerance = 2.0 / 127;

std::mt19937 generator(1);

void Must(const tilejit::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", status.message());
  std::exit(1);
}

void FillNormal(float* values, int64_t count, float deviation) {
  std::normal_distribution<float> normal(0, deviation);
  std::generate_n(values, count, [&] { return normal(generator); });
}

ggml_context_ptr NewContext() {
  return ggml_context_ptr(
      ggml_init({128 * ggml_tensor_overhead() + ggml_graph_overhead(), nullptr, true}));
}

struct Weights {
  ggml_context_ptr context = NewContext();
  ggml_tensor *gate, *up, *down;
  ggml_backend_buffer_ptr buffer;

  Weights(ggml_type type, ggml_backend_buffer_type_t where)
      : gate(ggml_new_tensor_3d(context.get(), type, kHidden, kInner, kExperts)),
        up(ggml_dup_tensor(context.get(), gate)),
        down(ggml_new_tensor_3d(context.get(), type, kInner, kHidden, kExperts)),
        buffer(ggml_backend_alloc_ctx_tensors_from_buft(context.get(), where)) {}
};

// Rows are drawn from a few thousand, since quantizing them all would take long.
void FillWeight(ggml_tensor* weight) {
  constexpr int kDistinct = 4096;
  std::vector<float> values(kDistinct * weight->ne[0]);
  FillNormal(values.data(), values.size(), 1 / std::sqrt(static_cast<float>(weight->ne[0])));
  std::vector<char> rows(kDistinct * weight->nb[1]);
  ggml_quantize_chunk(weight->type, values.data(), rows.data(), 0, kDistinct, weight->ne[0],
                      nullptr);
  for (int64_t row = 0; row < ggml_nrows(weight); ++row) {
    ggml_backend_tensor_set(weight, &rows[generator() % kDistinct * weight->nb[1]],
                            row * weight->nb[1], weight->nb[1]);
  }
}

// A copy in the order that llama.cpp loads weights in, if ggml has one for this type and processor.
std::optional<Weights> Repacked(const Weights& plain) {
  ggml_backend_reg_t cpu = ggml_backend_cpu_reg();
  const auto list = reinterpret_cast<ggml_backend_dev_get_extra_bufts_t>(
      ggml_backend_reg_get_proc_address(cpu, "ggml_backend_dev_get_extra_bufts"));
  for (auto* where = list(ggml_backend_reg_dev_get(cpu, 0)); *where; ++where) {
    if (std::strcmp(ggml_backend_buft_name(*where), "CPU_REPACK") != 0) continue;
    Weights copy(plain.gate->type, *where);
    if (copy.gate->extra == nullptr) break;
    for (const auto member : {&Weights::gate, &Weights::up, &Weights::down}) {
      ggml_backend_tensor_set(copy.*member, (plain.*member)->data, 0, ggml_nbytes(plain.*member));
    }
    return copy;
  }
  return std::nullopt;
}

struct Batch {
  ggml_context_ptr context = NewContext();
  ggml_tensor *x, *ids, *weights;
  ggml_backend_buffer_ptr buffer;

  explicit Batch(int tokens)
      : x(ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, kHidden, tokens)),
        ids(ggml_new_tensor_2d(context.get(), GGML_TYPE_I32, kSlots, tokens)),
        weights(ggml_new_tensor_2d(context.get(), GGML_TYPE_F32, kSlots, tokens)),
        buffer(ggml_backend_alloc_ctx_tensors_from_buft(context.get(),
                                                        ggml_backend_cpu_buffer_type())) {
    FillNormal(ggml_get_data_f32(x), ggml_nelements(x), 1);
    FillNormal(ggml_get_data_f32(weights), ggml_nelements(weights), 1);
    Reroute();
  }

  void Reroute() const {
    int32_t experts[kExperts];
    std::iota(experts, experts + kExperts, 0);
    for (int64_t token = 0; token < ids->ne[1]; ++token) {
      std::shuffle(experts, experts + kExperts, generator);
      ggml_backend_tensor_set(ids, experts, token * ids->nb[1], ids->nb[1]);
    }
  }
};

ggml_tensor* WithTilejit(ggml_context* c, tilejit::ggml::Op& op, const Batch& in,
                         const Weights& w) {
  ggml_tensor* y = nullptr;
  Must(op.add(c, {in.x, in.ids, in.weights, w.gate, w.up, w.down}, &y));
  return y;
}

ggml_tensor* WithMulMatId(ggml_context* c, const Batch& in, const Weights& w) {
  const int64_t tokens = in.x->ne[1];
  ggml_tensor* x = ggml_reshape_3d(c, in.x, kHidden, 1, tokens);
  ggml_tensor* h = ggml_swiglu_split(c, ggml_mul_mat_id(c, w.gate, x, in.ids),
                                     ggml_mul_mat_id(c, w.up, x, in.ids));
  ggml_tensor* rows = ggml_mul(c, ggml_mul_mat_id(c, w.down, h, in.ids),
                               ggml_reshape_3d(c, in.weights, 1, kSlots, tokens));
  ggml_tensor* y = nullptr;
  for (int slot = 0; slot < kSlots; ++slot) {
    ggml_tensor* part = ggml_view_2d(c, rows, kHidden, tokens, rows->nb[2], slot * rows->nb[1]);
    y = y ? ggml_add(c, y, part) : part;
  }
  return y;
}

class Entrant {
 public:
  Entrant(ggml_context_ptr context, ggml_tensor* y)
      : context_(std::move(context)), y_(y), graph_(ggml_new_graph(context_.get())) {
    ggml_build_forward_expand(graph_, y);
    if (!ggml_gallocr_alloc_graph(allocator_.get(), graph_)) std::exit(1);
  }

  void Run(ggml_backend_t backend) {
    const auto start = std::chrono::steady_clock::now();
    if (ggml_backend_graph_compute(backend, graph_) != GGML_STATUS_SUCCESS) std::exit(1);
    const auto time = std::chrono::steady_clock::now() - start;
    times_.push_back(std::chrono::duration<double, std::milli>(time).count());
  }

  double MedianMs() {
    std::ranges::sort(times_);
    return times_[times_.size() / 2];
  }

  // The worst token's, as a ratio of L2 norms.
  double ErrorAgainst(const Entrant& reference) const {
    double worst = 0;
    for (int64_t token = 0; token < y_->ne[1]; ++token) {
      double difference = 0, norm = 0;
      for (int64_t i = token * kHidden; i < (token + 1) * kHidden; ++i) {
        const double expected = ggml_get_data_f32(reference.y_)[i];
        difference += std::pow(ggml_get_data_f32(y_)[i] - expected, 2);
        norm += expected * expected;
      }
      const double error = std::sqrt(difference / norm);
      worst = std::isnan(error) ? INFINITY : std::max(worst, error);
    }
    return worst;
  }

 private:
  ggml_context_ptr context_;
  ggml_tensor* y_;
  ggml_cgraph* graph_;
  ggml_gallocr_ptr allocator_{ggml_gallocr_new(ggml_backend_cpu_buffer_type())};
  std::vector<double> times_;
};

bool Race(ggml_type type, const tilejit::Engine& engine, ggml_backend_t backend) {
  const Weights plain(type, ggml_backend_cpu_buffer_type());
  for (ggml_tensor* weight : {plain.gate, plain.up, plain.down}) FillWeight(weight);
  const std::optional<Weights> repacked = Repacked(plain);
  tilejit::ggml::Op op(engine, tilejit::ggml::experts_graph(plain.gate, plain.up, plain.down));

  bool matches = true;
  for (const int tokens : {1, 8, 64}) {
    const Batch batch(tokens);
    std::vector<Entrant> entrants;
    const auto enter = [&](auto build) {
      ggml_context_ptr context = NewContext();
      ggml_tensor* y = build(context.get());
      entrants.emplace_back(std::move(context), y).Run(backend);
    };
    enter([&](ggml_context* c) { return WithTilejit(c, op, batch, plain); });
    enter([&](ggml_context* c) { return WithMulMatId(c, batch, plain); });
    if (repacked) enter([&](ggml_context* c) { return WithMulMatId(c, batch, *repacked); });
    const double error = entrants[0].ErrorAgainst(entrants[1]);
    matches = matches && error < kTolerance;

    for (int round = 0; round < 10 + 200 / tokens; ++round) {
      for (Entrant& entrant : entrants) {
        batch.Reroute();  // So that none finds the last one's experts in the cache.
        entrant.Run(backend);
      }
    }
    Must(op.take_failure());
    const double ours = entrants[0].MedianMs();
    const double best = std::min(entrants[1].MedianMs(), entrants.back().MedianMs());
    std::printf("%-5s %6d %10.3f %13.3f ", ggml_type_name(type), tokens, ours,
                entrants[1].MedianMs());
    repacked ? std::printf("%12.3f", entrants[2].MedianMs()) : std::printf("%12s", "-");
    std::printf(" %8.2f %9.5f\n", best / ours, error);
  }
  return matches;
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::atoi(argv[1]) : std::thread::hardware_concurrency();
  if (argc > 2 || threads < 1 || threads > GGML_MAX_N_THREADS) {
    std::fputs("usage: ggml_op_benchmark [THREADS]\n", stderr);
    return 2;
  }
  ggml_log_set(
      [](ggml_log_level level, const char* text, void*) {
        if (level >= GGML_LOG_LEVEL_WARN) std::fputs(text, stderr);
      },
      nullptr);
  const ggml_backend_ptr backend(ggml_backend_cpu_init());
  ggml_backend_cpu_set_n_threads(backend.get(), threads);
  const tilejit::Engine engine({.fallback = false});

  std::printf("type  tokens tilejit ms mul_mat_id ms  repacked ms  speedup     error\n");
  const bool q8 = Race(GGML_TYPE_Q8_0, engine, backend.get());
  const bool q4 = Race(GGML_TYPE_Q4_0, engine, backend.get());
  if (!q8 || !q4) std::fputs("tilejit and ggml_mul_mat_id differ\n", stderr);
  return q8 && q4 ? 0 : 1;
}
