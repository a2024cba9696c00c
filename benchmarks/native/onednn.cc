// oneDNN 3. In the variant, "packed" lets it choose the weights' layout, and "bf16" rounds the
// activations for the processor's bf16 product. Beside int8 weights they are u8, since s8 is
// slower.
#include <bit>
#include <cmath>
#include <map>
#include <unordered_map>

#include "oneapi/dnnl/dnnl.hpp"

#include "benchmarks/native/expert_loop.h"

namespace bench {
namespace {

using Arguments = std::unordered_map<int, dnnl::memory>;
using Desc = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

const dnnl::engine& Cpu() {
  static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
  return engine;
}

void Execute(const dnnl::primitive& primitive, const Arguments& arguments) {
  thread_local dnnl::stream stream(Cpu());
  primitive.execute(stream, arguments);
  stream.wait();
}

Desc Matrix(int64_t rows, int64_t columns, Type type = Type::f32) {
  return {{rows, columns}, type, Tag::ab};
}
Desc Vector(int64_t size) { return {{size}, Type::f32, Tag::a}; }
dnnl::memory View(const Desc& desc, const void* data) {
  return {desc, Cpu(), const_cast<void*>(data)};
}
dnnl::memory View(const Array& array) {
  return View(Matrix(array.rows(), array.columns()), array.data);
}

// To the nearest, and ties away from zero.
void RoundToBf16(const float* in, int64_t count, void* out) {
  std::transform(in, in + count, static_cast<uint16_t*>(out),
                 [](float value) { return (std::bit_cast<uint32_t>(value) + 0x8000) >> 16; });
}

Type ActivationType(const Layer& layer) {
  if (layer.weights["up"].Is("i8")) return Type::u8;
  return layer.Has("bf16") ? Type::bf16 : Type::f32;
}

// Every matrix of one weight, in one layout.
class Weights {
 public:
  Weights(const Array& array, bool pack) : array_(array), pack_(pack) {
    for (int64_t copy = 0; copy < array.copies; ++copy) {
      for (int64_t i = 0; i < array.matrices(); ++i) {
        stored_.push_back(View(Layout(Tag::ba), array.Row(i * array.rows(), copy)));
      }
    }
    arranged_ = stored_;
  }

  Desc Wish() const { return Layout(pack_ ? Tag::any : Tag::ba); }
  Desc layout() const { return arranged_[0].get_desc(); }
  const dnnl::memory& Get(int64_t copy, int64_t matrix = 0) const {
    return arranged_[copy * array_.matrices() + matrix];
  }

  void Arrange(const Desc& wanted) {
    if (wanted == layout()) return;
    for (size_t i = 0; i < stored_.size(); ++i) {
      arranged_[i] = dnnl::memory(wanted, Cpu());
      Execute(dnnl::reorder(stored_[i], arranged_[i]),
              {{DNNL_ARG_FROM, stored_[i]}, {DNNL_ARG_TO, arranged_[i]}});
    }
  }

 private:
  Desc Layout(Tag tag) const {
    const Type type = array_.Is("f32") ? Type::f32 : array_.Is("bf16") ? Type::bf16 : Type::s8;
    return {{array_.columns(), array_.rows()}, type, tag};
  }

  const Array array_;
  const bool pack_;
  std::vector<dnnl::memory> stored_, arranged_;
};

class Linear final : public Contender {
 public:
  explicit Linear(const Layer& layer)
      : arrays_(layer.weights),
        w_(arrays_["up"]),
        x_type_(ActivationType(layer)),
        weights_(w_, layer.Has("packed")) {}

  void Prepare(const Arrays& batch, int) override {
    const Array& x = batch["x"];
    const bool int8 = w_.Is("i8");
    dnnl::post_ops epilogue;
    epilogue.append_eltwise(dnnl::algorithm::eltwise_gelu_tanh, 0, 0);
    dnnl::primitive_attr attributes;
    attributes.set_post_ops(epilogue);
    if (int8) attributes.set_scales_mask(DNNL_ARG_WEIGHTS, /*each column*/ 2);
    const dnnl::matmul::primitive_desc plan(Cpu(), Matrix(x.rows(), x.columns(), x_type_),
                                            weights_.Wish(), Matrix(1, w_.rows()),
                                            Matrix(x.rows(), w_.rows()), attributes);
    weights_.Arrange(plan.weights_desc());
    matmul_ = dnnl::matmul(plan);

    dnnl::memory source = View(x);
    if (x_type_ == Type::bf16) {  // Ahead of the clock.
      source = dnnl::memory(plan.src_desc(), Cpu());
      RoundToBf16(x.Row(0), x.rows() * x.columns(), source.get_data_handle());
    }
    arguments_.clear();
    for (int64_t copy = 0; copy < w_.copies; ++copy) {
      arguments_.push_back({{DNNL_ARG_SRC, source},
                            {DNNL_ARG_WEIGHTS, weights_.Get(copy)},
                            {DNNL_ARG_BIAS, View(arrays_["up_bias"])},
                            {DNNL_ARG_DST, View(batch["y"])}});
    }
    if (int8) Quantize(x);
  }

  void Run(int64_t copy) override { Execute(matmul_, arguments_[copy]); }

 private:
  // Ahead of the clock, with one scale for all of x. That scale and the zero point are folded into
  // the weights' scales and the bias, which leaves oneDNN the least to do.
  void Quantize(const Array& x) {
    const Floats values(x.Row(0), x.rows() * x.columns());
    const float x_scale = values.abs().maxCoeff() / 127;
    const dnnl::memory codes(Matrix(x.rows(), x.columns(), Type::u8), Cpu());
    std::ranges::transform(values, static_cast<uint8_t*>(codes.get_data_handle()),
                           [&](float value) { return std::lrint(value / x_scale) + 128; });
    for (int64_t copy = 0; copy < w_.copies; ++copy) {
      const dnnl::memory scales(Vector(w_.rows()), Cpu()), bias(Matrix(1, w_.rows()), Cpu());
      for (int64_t n = 0; n < w_.rows(); ++n) {
        const int8_t* const row = w_.Row<int8_t>(n, copy);
        const float scale = x_scale * arrays_["up_scale"].Copy(copy)[n];
        static_cast<float*>(scales.get_data_handle())[n] = scale;
        static_cast<float*>(bias.get_data_handle())[n] =
            arrays_["up_bias"].Row(0)[n] - 128 * scale * std::reduce(row, row + w_.columns(), 0);
      }
      arguments_[copy][DNNL_ARG_SRC] = codes;
      arguments_[copy][DNNL_ARG_BIAS] = bias;
      arguments_[copy][DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS] = scales;
    }
  }

  const Arrays arrays_;
  const Array w_;
  const Type x_type_;
  Weights weights_;
  dnnl::matmul matmul_;
  std::vector<Arguments> arguments_;  // For each copy of the weights.
};

class Experts final : public ExpertLoop {
 public:
  explicit Experts(const Layer& layer) : ExpertLoop(layer), x_type_(ActivationType(layer)) {
    // One layout has to serve every number of rows.
    constexpr int64_t kTypicalRows = 32;
    for (const char* name : {"gate", "up", "down"}) {
      Weights weights(layer.weights[name], layer.Has("packed"));
      weights.Arrange(Plan(kTypicalRows, weights.Wish()).weights_desc());
      projections_.emplace(name, Projection{std::move(weights)});
    }
  }

  void Prepare(const Arrays& batch, int threads) override {
    omp_set_num_threads(1);  // A primitive is planned for the threads that it finds.
    ExpertLoop::Prepare(batch, threads);
    omp_set_num_threads(threads);
    rounded_.assign(threads, std::vector<uint16_t>(most_values_));
    scratchpads_.resize(threads);
    for (Eigen::ArrayXf& scratchpad : scratchpads_) scratchpad.setZero(scratchpad_floats_);
  }

 private:
  struct Matmul {
    dnnl::matmul matmul;
    Desc scratchpad;
  };
  struct Projection {
    Weights weights;
    std::map<int64_t, Matmul> by_rows;
  };

  dnnl::matmul::primitive_desc Plan(int64_t rows, const Desc& weights) const {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    const dnnl::memory::dims shape = weights.get_dims();
    return {Cpu(), Matrix(rows, shape[0], x_type_), weights, Matrix(rows, shape[1]), attributes};
  }

  void ExpectRows(int64_t rows) override {
    for (auto& [name, projection] : projections_) {
      most_values_ = std::max(most_values_, rows * projection.weights.layout().get_dims()[0]);
      if (projection.by_rows.contains(rows)) continue;
      const dnnl::matmul::primitive_desc plan = Plan(rows, projection.weights.layout());
      projection.by_rows[rows] = {dnnl::matmul(plan), plan.scratchpad_desc()};
      scratchpad_floats_ = std::max(scratchpad_floats_, plan.scratchpad_desc().get_size() / 4 + 1);
    }
  }

  void Multiply(const Array& w, int64_t copy, int expert, const float* x, int64_t rows,
                float* out) override {
    const Projection& projection = projections_.at(w.name);
    const Matmul& matmul = projection.by_rows.at(rows);
    const float* const scratchpad = scratchpads_[omp_get_thread_num()].data();
    const void* source = x;
    if (x_type_ == Type::bf16) {
      std::vector<uint16_t>& rounded = rounded_[omp_get_thread_num()];
      // Up follows gate, on the same rows.
      if (w.name != std::string_view("up")) RoundToBf16(x, rows * w.columns(), rounded.data());
      source = rounded.data();
    }
    Execute(matmul.matmul, {{DNNL_ARG_SRC, View(Matrix(rows, w.columns(), x_type_), source)},
                            {DNNL_ARG_WEIGHTS, projection.weights.Get(copy, expert)},
                            {DNNL_ARG_DST, View(Matrix(rows, w.rows()), out)},
                            {DNNL_ARG_SCRATCHPAD, View(matmul.scratchpad, scratchpad)}});
  }

  const Type x_type_;
  std::map<std::string_view, Projection> projections_;
  int64_t most_values_ = 0;
  std::vector<std::vector<uint16_t>> rounded_;  // For each thread.
  size_t scratchpad_floats_ = 0;
  std::vector<Eigen::ArrayXf> scratchpads_;  // For each thread.
};

class Rows final : public Contender {
 public:
  explicit Rows(const Layer& layer) : layer_(layer) {}

  void Prepare(const Arrays& batch, int) override {
    constexpr auto kInference = dnnl::prop_kind::forward_inference;
    const dnnl::memory x = View(batch["x"]), y = View(batch["y"]);
    const Desc shape = x.get_desc();
    if (layer_.op == Op::kSoftmax) {
      const dnnl::softmax_forward softmax(
          {Cpu(), kInference, dnnl::algorithm::softmax_accurate, shape, shape, /*axis=*/1});
      steps_ = {{softmax, {{DNNL_ARG_SRC, x}, {DNNL_ARG_DST, y}}}};
      return;
    }
    const dnnl::memory residual = View(batch["residual"]), sum = View(batch["sum"]);
    const dnnl::memory gamma = View(Vector(batch["x"].columns()), layer_.weights["gamma"].data);
    const dnnl::binary add({Cpu(), dnnl::algorithm::binary_add, shape, shape, shape});
    const dnnl::layer_normalization_forward norm(
        {Cpu(), kInference, shape, shape, 1e-6f,
         dnnl::normalization_flags::rms_norm | dnnl::normalization_flags::use_scale});
    steps_ = {{add, {{DNNL_ARG_SRC_0, x}, {DNNL_ARG_SRC_1, residual}, {DNNL_ARG_DST, sum}}},
              {norm, {{DNNL_ARG_SRC, sum}, {DNNL_ARG_SCALE, gamma}, {DNNL_ARG_DST, y}}}};
  }

  void Run(int64_t) override {
    for (const auto& [primitive, arguments] : steps_) Execute(primitive, arguments);
  }

 private:
  const Layer layer_;
  std::vector<std::pair<dnnl::primitive, Arguments>> steps_;
};

}  // namespace

std::unique_ptr<Contender> MakeContender(const Layer& layer) {
  if (kHeldToAvx2 && dnnl::get_effective_cpu_isa() != dnnl::cpu_isa::avx2) {
    throw std::runtime_error("oneDNN is not held to AVX2");
  }
  if (layer.op == Op::kExperts) return std::make_unique<Experts>(layer);
  if (layer.op == Op::kLinear) return std::make_unique<Linear>(layer);
  return std::make_unique<Rows>(layer);
}

std::string Version() {
  const dnnl::version_t& version = *dnnl::version();
  return std::to_string(version.major) + "." + std::to_string(version.minor) + "." +
         std::to_string(version.patch);
}

}  // namespace bench
