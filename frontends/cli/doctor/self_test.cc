#include "frontends/cli/doctor/self_test.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <random>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

#include "backends/ascend/card/card_backend.h"
#include "engine/engine.h"
#include "frontends/cli/doctor/probe.h"
#include "frontends/cli/doctor/stream_probe.h"
#include "frontends/cli/doctor/values.h"
#include "frontends/text/parse.h"
#include "ir/support/status.h"

namespace tilejit::doctor {
namespace {

using Numbers = std::vector<float>;
using FunctionPtr = std::unique_ptr<engine::Function>;

// Gives the probes' program for any graph, so that they run as a graph's kernels do: with the same
// launcher, deadlines and evidence.
class FixedProgram final : public Backend {
 public:
  explicit FixedProgram(const InstructionProbes& probes) : compiled_{.code = probes.program} {
    for (const std::string& kernel : probes.kernels) {
      compiled_.plan.launches.push_back(
          {"probe_" + kernel, {{ir::BufferRef::kInput, 0}, {ir::BufferRef::kOutput, 0}}});
    }
  }

  std::string Fingerprint() const override { return "probes"; }
  absl::StatusOr<Compiled> Compile(const ir::PrimitiveGraph&,
                                   const CompileOptions&) const override {
    return compiled_;
  }
  absl::StatusOr<std::unique_ptr<LoadedCode>> Load(absl::string_view) const override {
    return Refused("probes run only on a card");
  }
  absl::StatusOr<std::vector<Listing>> Emit(const ir::PrimitiveGraph&, const CompileOptions&,
                                            absl::string_view) const override {
    return Refused("probes have no stages");
  }

 private:
  Compiled compiled_;
};

absl::StatusOr<FunctionPtr> MakeFunction(const engine::Engine& engine, const std::string& text) {
  TJ_ASSIGN_OR_RETURN(ir::Graph graph, text::ParseGraph(text, "probe.tj"));
  return engine.MakeFunction(std::move(graph));
}

absl::StatusOr<FunctionPtr> MakeFunction(const engine::Engine& engine, const Probe& probe) {
  std::string text;
  for (size_t i = 0; i < probe.inputs.size(); ++i) {
    const Operand& input = probe.inputs[i];
    absl::StrAppend(&text, "input ", std::string(1, 'a' + i), ": ",
                    Name(input.quantized.value_or(ir::DType::kF32)), "[",
                    absl::StrJoin(input.shape, ", "), "]\n");
  }
  return MakeFunction(engine, absl::StrCat(text, probe.graph, "\noutput result = cast(y, f32)"));
}

std::vector<Numbers> DrawInputs(const Probe& probe, std::mt19937& random) {
  std::vector<Numbers> inputs;
  for (const Operand& input : probe.inputs) inputs.push_back(Draw(input, random));
  return inputs;
}

absl::StatusOr<Numbers> Call(engine::Function& function, const Probe& probe,
                             const std::vector<Numbers>& values) {
  std::vector<engine::Tensor> inputs;
  std::vector<std::vector<uint8_t>> codes(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    const Operand& input = probe.inputs[i];
    const void* data = values[i].data();
    if (input.quantized) {
      codes[i].assign(values[i].begin(), values[i].end());
      data = codes[i].data();
    }
    inputs.push_back({input.quantized.value_or(ir::DType::kF32),
                      {input.shape.begin(), input.shape.end()},
                      data});
  }
  TJ_ASSIGN_OR_RETURN(const auto types, function.InferOutputs(inputs));
  Numbers result(Operand{.shape = {types[0].shape.begin(), types[0].shape.end()}}.count());
  TJ_RETURN_IF_ERROR(function.Run(inputs, {{ir::DType::kF32, types[0].shape, result.data()}}));
  return result;
}

class SelfTester {
 public:
  SelfTester(engine::Engine fallback, int repeats, Findings& findings)
      : fallback_(std::move(fallback)), repeats_(repeats), findings_(findings) {}

  absl::Status TestInstructions(const engine::Engine& card, const InstructionProbes& all) {
    TJ_ASSIGN_OR_RETURN(const FunctionPtr kernels,
                        MakeFunction(card, "input source: i8[bytes]\noutput result = source"));
    std::vector<std::byte> source(all.bytes), result(all.bytes);
    for (int repeat = 0; repeat < repeats_; ++repeat) {
      std::vector<std::vector<Numbers>> inputs;
      for (const Probe& probe : all.probes) {
        const std::vector<Numbers>& values = inputs.emplace_back(DrawInputs(probe, random_));
        for (size_t i = 0; i < values.size(); ++i)
          Encode(probe.inputs[i], values[i], source.data());
      }
      TJ_RETURN_IF_ERROR(kernels->Run({{ir::DType::kI8, {all.bytes}, source.data()}},
                                      {{ir::DType::kI8, {all.bytes}, result.data()}}));
      for (size_t i = 0; i < all.probes.size(); ++i) {
        const Probe& probe = all.probes[i];
        TJ_RETURN_IF_ERROR(Judge(probe, inputs[i], Decode(probe.result, result.data())));
      }
    }
    return absl::OkStatus();
  }

  absl::Status TestAssumption(const engine::Engine& card, const Probe& probe) {
    TJ_ASSIGN_OR_RETURN(const FunctionPtr function, MakeFunction(card, probe));
    return Repeat(probe, [&](const auto& inputs) { return Call(*function, probe, inputs); });
  }

  absl::Status TestStream(const engine::Engine& engine, std::shared_ptr<ascend::card::Card> card) {
    TJ_ASSIGN_OR_RETURN(StreamProber prober, StreamProber::Create(engine, std::move(card)));
    return Repeat(StreamProbe(), [&](const auto& inputs) { return prober.Run(inputs); });
  }

 private:
  template <typename Run>
  absl::Status Repeat(const Probe& probe, Run run) {
    for (int repeat = 0; repeat < repeats_; ++repeat) {
      const std::vector<Numbers> inputs = DrawInputs(probe, random_);
      TJ_ASSIGN_OR_RETURN(const Numbers result, run(inputs));
      TJ_RETURN_IF_ERROR(Judge(probe, inputs, result));
    }
    return absl::OkStatus();
  }

  absl::Status Judge(const Probe& probe, const std::vector<Numbers>& inputs, const Numbers& got) {
    TJ_ASSIGN_OR_RETURN(const FunctionPtr reference, MakeFunction(fallback_, probe));
    TJ_ASSIGN_OR_RETURN(const Numbers wanted, Call(*reference, probe, inputs));
    if (got.size() != wanted.size()) return Bug("probe '", probe.name, "' has two shapes");
    const auto [wrong, right] = std::ranges::mismatch(got, wanted, [&](double a, double b) {
      if (!std::isfinite(b)) return a == b || (std::isnan(a) && std::isnan(b));
      return std::abs(a - b) <= probe.tolerance * std::max(std::abs(b), 1.0);
    });
    if (wrong == got.end()) return absl::OkStatus();
    Mismatch& mismatch = findings_.mismatches[probe.name];
    if (mismatch.repeats++ == 0) {
      mismatch.first =
          absl::StrFormat("element %d is %.9g, not %.9g", wrong - got.begin(), *wrong, *right);
    }
    return absl::OkStatus();
  }

  const engine::Engine fallback_;
  const int repeats_;
  Findings& findings_;
  std::mt19937 random_;  // Each run draws the same data, so two can be compared.
};

}  // namespace

absl::Status SelfTest(ascend::Chip chip, engine::Options options, const std::string& only,
                      int repeats, Findings& findings) {
  options.allow_fallback = options.disk_cache = false;
  const InstructionProbes instructions = ProbeInstructions(chip, only);
  const std::vector<Probe> assumptions = ProbeAssumptions(only);
  const std::string on_stream = StreamProbe().name;
  const bool tests_stream = absl::StrContains(on_stream, only);
  findings = {std::ssize(instructions.probes), std::ssize(assumptions) + tests_stream,
              instructions.untested};
  TJ_ASSIGN_OR_RETURN(const auto settings, ascend::card::ReadSettings(options.device_timeout_ms));
  TJ_ASSIGN_OR_RETURN(auto fallback,
                      engine::Engine::Create({.target = engine::Target::kEigen, .threads = 1}));
  SelfTester tester(std::move(fallback), repeats, findings);

  if (!instructions.probes.empty()) {
    auto backend = ascend::card::MakeBackend(chip, std::make_unique<FixedProgram>(instructions),
                                             options.cores, settings);
    TJ_ASSIGN_OR_RETURN(const auto card, engine::Engine::Create(options, std::move(backend)));
    TJ_RETURN_IF_ERROR(tester.TestInstructions(card, instructions));
  }
  TJ_ASSIGN_OR_RETURN(const auto card, engine::Engine::Create(options));
  for (const Probe& probe : assumptions) {
    TJ_RETURN_IF_ERROR(Prefixed(tester.TestAssumption(card, probe), "'", probe.name, "': "));
  }
  if (!tests_stream) return absl::OkStatus();
  TJ_ASSIGN_OR_RETURN(auto device, ascend::card::Card::Open(chip, settings, std::nullopt));
  return Prefixed(tester.TestStream(card, std::move(device)), "'", on_stream, "': ");
}

}  // namespace tilejit::doctor
