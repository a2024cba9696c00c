#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "frontends/python/native/engine.h"
#include "frontends/python/native/errors.h"
#include "frontends/python/native/graph.h"
#include "frontends/python/native/openmp.h"
#include "frontends/python/native/view.h"

namespace tilejit::python {
namespace {

// The inputs or the outputs of one call.
class Tensors {
 public:
  Tensors(const nb::list& objects, const std::vector<const char*>& names, bool writable) {
    views_.reserve(objects.size());  // So that none moves from under its tensor.
    tensors_.reserve(objects.size());
    for (const nb::handle object : objects) {
      // The library reports a wrong count.
      const char* name = size() < names.size() ? names[size()] : "";
      tensors_.push_back(views_.emplace_back(View::Of(object, name, writable)).tensor());
    }
  }

  const tilejit_tensor* data() const { return tensors_.data(); }
  size_t size() const { return tensors_.size(); }
  bool AnyOnDevice() const {
    return std::ranges::any_of(
        tensors_, [](const tilejit_tensor& it) { return it.device.kind != TILEJIT_DEVICE_HOST; });
  }

 private:
  std::vector<View> views_;
  std::vector<tilejit_tensor> tensors_;
};

class Function {
 public:
  Function(const Engine& engine, const Graph& graph, const nb::bytes& name) : log_(engine.log) {
    tilejit_function* made = nullptr;
    Check(tilejit_function_create_named(engine.handle.get(), graph.handle.get(),
                                        name.size() == 0 ? nullptr : name.c_str(), &made));
    handle_.reset(made);
    while (const char* input = tilejit_function_input_name(made, inputs_.size())) {
      inputs_.push_back(input);
    }
    while (const char* output = tilejit_function_output_name(made, outputs_.size())) {
      outputs_.push_back(output);
    }
  }

  const std::vector<const char*>& outputs() const { return outputs_; }

  nb::list Infer(const nb::list& inputs) const { return Types(Inputs(inputs)); }

  // `allocate` is given what Infer would give, and returns the outputs. A capsule can be read only
  // once, so inferring and calling cannot be two steps.
  void Call(const nb::list& inputs, const nb::callable& allocate, const OpenMp* openmp, int threads,
            uintptr_t stream) const {
    const Tensors in = Inputs(inputs);
    const Tensors out(nb::cast<nb::list>(allocate(Types(in))), outputs_, /*writable=*/true);
    // On the engine's own stream, the call would race with the ops that make its tensors.
    if (stream == 0 && (in.AnyOnDevice() || out.AnyOnDevice())) {
      Raise(TILEJIT_BAD_INPUT,
            "a tensor is on a card, but the first input, which tells the stream, is not; move it "
            "there");
    }
    RunOn(openmp, threads, [&](tilejit_context context) {
      context.stream = std::bit_cast<void*>(stream);
      return Launch(in, out, context);
    });
  }

  // Each call is a pair of lists: its inputs and its outputs. No Python runs between them.
  void CallAll(const nb::list& calls, const OpenMp* openmp, int threads) const {
    std::vector<std::pair<Tensors, Tensors>> ready;
    ready.reserve(calls.size());
    for (const nb::handle call : calls) {
      ready.emplace_back(Inputs(nb::cast<nb::list>(call[0])),
                         Tensors(nb::cast<nb::list>(call[1]), outputs_, /*writable=*/true));
    }
    RunOn(openmp, threads, [&](const tilejit_context& context) {
      for (const auto& [in, out] : ready) {
        if (const tilejit_status status = Launch(in, out, context); status != TILEJIT_OK)
          return status;
      }
      return tilejit_status{TILEJIT_OK};
    });
  }

  // `outputs` is as `allocate` is for Call, but may give none.
  void Prepare(const nb::list& inputs, const nb::callable& outputs, bool up_to) const {
    const Tensors in = Inputs(inputs);
    const Tensors out(nb::cast<nb::list>(outputs(Types(in))), outputs_, /*writable=*/false);
    const auto prepare = up_to ? tilejit_function_prepare_up_to : tilejit_function_prepare;
    log_->Run([&] {
      return prepare(handle_.get(), in.data(), in.size(), out.data(), out.size(), nullptr, nullptr);
    });
  }

  std::vector<uint64_t> Packing(const nb::list& inputs) const {
    const Tensors in = Inputs(inputs);
    std::vector<uint64_t> flags(in.size());
    Check(tilejit_function_packing(handle_.get(), in.data(), in.size(), flags.data()));
    return flags;
  }

  nb::dict Counters() const {
    auto counters = Sized<tilejit_counters>();
    Check(tilejit_function_counters(handle_.get(), &counters));
    nb::dict result;
    result["target"] = counters.target;
    result["fallback_reason"] = counters.fallback_reason;
    result["calls"] = counters.calls;
    result["launches"] = counters.launches;
    result["compiles"] = counters.compiles;
    result["cache_hits"] = counters.cache_hits;
    result["fallbacks"] = counters.fallbacks;
    result["failures"] = counters.failures;
    result["misses"] = counters.misses;
    result["cycles"] = counters.cycles;
    result["compile_ms"] = counters.compile_ms;
    result["load_ms"] = counters.load_ms;
    result["run_ms"] = counters.run_ms;
    return result;
  }

  std::vector<int64_t> ExpertRows(size_t dispatch) const {
    size_t experts = 0;
    Check(tilejit_function_expert_rows(handle_.get(), dispatch, nullptr, 0, &experts));
    std::vector<int64_t> rows(experts);
    Check(tilejit_function_expert_rows(handle_.get(), dispatch, rows.data(), experts, &experts));
    return rows;
  }

 private:
  Tensors Inputs(const nb::list& objects) const { return {objects, inputs_, /*writable=*/false}; }

  template <typename Work>
  void RunOn(const OpenMp* openmp, int threads, Work work) const {
    const std::optional<tilejit_pool> pool = openmp ? openmp->Pool(threads) : std::nullopt;
    const tilejit_context context{.struct_size = sizeof(context), .pool = pool ? &*pool : nullptr};
    log_->Run([&] { return work(context); });
  }

  tilejit_status Launch(const Tensors& in, const Tensors& out,
                        const tilejit_context& context) const {
    return tilejit_function_call(handle_.get(), in.data(), in.size(), out.data(), out.size(),
                                 &context);
  }

  // A list of (dtype, shape).
  nb::list Types(const Tensors& in) const {
    std::vector<tilejit_tensor_type> types(outputs_.size());
    Check(tilejit_function_infer(handle_.get(), in.data(), in.size(), types.data(), types.size()));
    nb::list result;
    for (const auto& [dtype, rank, shape] : types) {
      result.append(nb::make_tuple(dtype, std::vector<int64_t>(shape, shape + rank)));
    }
    return result;
  }

  std::shared_ptr<Log> log_;
  Owned<tilejit_function> handle_{nullptr, tilejit_function_destroy};
  std::vector<const char*> inputs_;
  std::vector<const char*> outputs_;
};

}  // namespace

void BindFunction(nb::module_& module) {
  nb::class_<Function>(module, "Function")
      .def(nb::init<const Engine&, const Graph&, const nb::bytes&>())
      .def("outputs", &Function::outputs)
      .def("infer", &Function::Infer)
      .def("call", &Function::Call, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("call_all", &Function::CallAll, nb::arg(), nb::arg().none(), nb::arg())
      .def("prepare", &Function::Prepare)
      .def("packing", &Function::Packing)
      .def("counters", &Function::Counters)
      .def("expert_rows", &Function::ExpertRows);
}

}  // namespace tilejit::python
