#include "tests/engine/fake_backend.h"

#include <cstring>
#include <numeric>

#include "frontends/text/parse.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

const std::string kCode("fake\0code", 9);

class FakeCode final : public LoadedCode {
 public:
  explicit FakeCode(FakeBackend& fake) : fake_(fake) { ++fake_.loaded; }
  ~FakeCode() override { --fake_.loaded; }

  int64_t scratch_bytes() const override { return fake_.scratch_bytes; }

  absl::Status Launch(const LaunchRequest& request) const override {
    if (fake_.on_launch) TJ_RETURN_IF_ERROR(fake_.on_launch(request));
    fake_.last_launched = this;
    *request.cycles += 10;
    if (request.buffers.size() == 1) {
      std::memcpy(request.buffers[0].data, &fake_.id_status, sizeof(fake_.id_status));
      return absl::OkStatus();
    }
    const auto* from = static_cast<const float*>(request.buffers[0].data);
    auto* to = static_cast<float*>(request.buffers[1].data);
    const float factor = request.kernel % 2 == 0 ? 8 : 0.25;
    request.pool->Run(request.tasks, [&](int64_t task, int worker) {
      volatile auto* scratch =
          reinterpret_cast<float*>(request.scratch + (worker + 1) * scratch_bytes()) - 1;
      *scratch = from[task];
      to[task] = *scratch * factor;
    });
    return absl::OkStatus();
  }

 private:
  FakeBackend& fake_;
};

class Fake final : public Backend {
 public:
  explicit Fake(FakeBackend& fake) : fake_(fake) {}

  std::string Fingerprint() const override { return fake_.fingerprint; }

  absl::StatusOr<Compiled> Compile(const ir::PrimitiveGraph& graph,
                                   const CompileOptions&) const override {
    ++fake_.compiles;
    if (fake_.on_compile) TJ_RETURN_IF_ERROR(fake_.on_compile(graph));
    using enum ir::BufferRef::Kind;
    const ir::Dim elements = ir::ElementCount(graph.inputs[0].shape);
    ir::Plan plan{.temporaries = {{sizeof(ir::IdStatus), 0}, {elements * 4, 1}}, .slots = 2};
    plan.safe_aliases = graph.aliases;
    for (int node = 0; node < graph.nodes.size(); ++node) {
      if (!graph.nodes[node].As<ir::primitive::CheckIds>()) continue;
      plan.launches.push_back({"check", {{kTemporary, 0}}, {}, ir::Plan::IdCheck{node, 0}});
    }
    plan.launches.push_back({"there", {{kInput, 0}, {kTemporary, 1}}, {{elements}}});
    plan.launches.push_back({"back", {{kTemporary, 1}, {kOutput, 0}}, {{elements}}});
    return Compiled{std::move(plan), kCode};
  }

  absl::StatusOr<std::unique_ptr<LoadedCode>> Load(absl::string_view code) const override {
    if (code != kCode) return Bug("this is not the code that was compiled");
    if (fake_.on_load) TJ_RETURN_IF_ERROR(fake_.on_load());
    return std::make_unique<FakeCode>(fake_);
  }

  absl::StatusOr<std::vector<Listing>> Emit(const ir::PrimitiveGraph& graph, const CompileOptions&,
                                            absl::string_view stage) const override {
    return std::vector<Listing>{
        {std::string(stage), ir::ToString(graph.inputs[0].shape, graph.SymbolNames())}};
  }

 private:
  FakeBackend& fake_;
};

}  // namespace

std::unique_ptr<Backend> FakeBackend::Make() { return std::make_unique<Fake>(*this); }

std::unique_ptr<Function> MakeFunction(const absl::StatusOr<Engine>& engine,
                                       absl::string_view text) {
  const auto make = [&]() -> absl::StatusOr<std::unique_ptr<Function>> {
    TJ_RETURN_IF_ERROR(engine.status());
    TJ_ASSIGN_OR_RETURN(ir::Graph graph, text::ParseGraph(text, "test.tj"));
    return engine->MakeFunction(std::move(graph));
  };
  absl::StatusOr<std::unique_ptr<Function>> function = make();
  EXPECT_OK(function);
  return function.ok() ? *std::move(function) : nullptr;
}

absl::Status CallTwice(Function& function, int64_t tokens, int64_t width,
                       const CallContext& context) {
  std::vector<float> x(tokens * width), y(x.size(), -1);
  std::iota(x.begin(), x.end(), tokens);
  TJ_RETURN_IF_ERROR(
      function.Run({F32(x.data(), {tokens, width})}, {F32(y.data(), {tokens, width})}, context));
  for (size_t i = 0; i < x.size(); ++i) {
    if (y[i] != 2 * x[i]) return Bug("y[", i, "] is ", y[i]);
  }
  return absl::OkStatus();
}

}  // namespace tilejit::engine
