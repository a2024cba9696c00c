#include <algorithm>
#include <atomic>
#include <chrono>
#include <iostream>
#include <optional>
#include <vector>

#include "absl/strings/str_format.h"

#include "frontends/cli/commands.h"
#include "frontends/cli/device_tensors.h"
#include "frontends/cli/inputs.h"
#include "frontends/cli/print.h"
#include "frontends/cli/progress.h"
#include "frontends/cli/setup.h"
#include "ir/support/status.h"

namespace tilejit::cli {
namespace {

using Clock = std::chrono::steady_clock;

// Without --calls.
constexpr auto kBudget = std::chrono::seconds(2);
constexpr int kFewestCalls = 5;
constexpr int kMostCalls = 1000;

struct Contender {
  std::unique_ptr<engine::Function> function;
  absl::Span<const engine::Tensor> inputs;
  absl::Span<const engine::Tensor> outputs;
  // On a card, the tensors are its own, as in a server, and no copy is timed.
  std::optional<DeviceTensors> device_inputs, device_outputs;
  std::vector<double> ms;  // Of each timed call; sorted once all have run.

  double best() const { return ms.front(); }
  double median() const { return (ms[(ms.size() - 1) / 2] + ms[ms.size() / 2]) / 2; }
};

// Fresh inputs pick fresh experts, so no call finds the last one's weights in the CPU's cache.
absl::Status TimeCall(Contender& contender, Inputs& inputs) {
  inputs.Redraw();
  const std::vector<ir::Graph::Input>& declared = contender.function->graph().inputs();
  for (int i = 0; contender.device_inputs && i < declared.size(); ++i) {
    if (!declared[i].is_weight) TJ_RETURN_IF_ERROR(contender.device_inputs->Upload(i));
  }
  const Clock::time_point start = Clock::now();
  TJ_RETURN_IF_ERROR(contender.function->Run(contender.inputs, contender.outputs));
  contender.ms.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  return absl::OkStatus();
}

absl::Status MoveToDevice(const std::shared_ptr<Accelerator>& device, Contender& contender) {
  TJ_ASSIGN_OR_RETURN(contender.device_inputs, DeviceTensors::Allocate(device, contender.inputs));
  TJ_ASSIGN_OR_RETURN(contender.device_outputs, DeviceTensors::Allocate(device, contender.outputs));
  contender.inputs = contender.device_inputs->views();
  contender.outputs = contender.device_outputs->views();
  for (int i = 0; i < contender.inputs.size(); ++i)
    TJ_RETURN_IF_ERROR(contender.device_inputs->Upload(i));
  return absl::OkStatus();
}

// The two take turns, so that a change in the machine's load falls on both.
absl::Status Race(Contender& target, Contender& fallback, Inputs& inputs, int calls) {
  std::atomic<int> done = 0;
  const Progress progress([&done] { return absl::StrCat("timing call ", done + 1); });
  for (Contender* warming : {&target, &fallback}) {
    TJ_RETURN_IF_ERROR(warming->function->Run(warming->inputs, warming->outputs));
  }
  const Clock::time_point deadline = Clock::now() + kBudget;
  const auto goes_on = [&] {
    if (calls > 0) return done < calls;
    return done < kFewestCalls || (done < kMostCalls && Clock::now() < deadline);
  };
  for (; goes_on(); ++done) {
    TJ_RETURN_IF_ERROR(TimeCall(target, inputs));
    TJ_RETURN_IF_ERROR(TimeCall(fallback, inputs));
  }
  std::ranges::sort(target.ms);
  std::ranges::sort(fallback.ms);
  return absl::OkStatus();
}

void PrintJson(const Contender& target, const Contender& fallback) {
  const engine::Counters counters = target.function->counters();
  JsonObject json;
  json.AddText("target", engine::Name(counters.target));
  json.AddCount("calls", target.ms.size());
  json.AddNumber("best_ms", target.best());
  json.AddNumber("median_ms", target.median());
  json.AddNumber("fallback_best_ms", fallback.best());
  json.AddNumber("fallback_median_ms", fallback.median());
  json.AddNumber("speedup", fallback.median() / target.median());
  json.AddCount("compiles", counters.compiles);
  json.AddCount("fallbacks", counters.fallbacks);
  std::cout << json.ToString();
}

void PrintText(const Contender& target, const Contender& fallback) {
  const std::string name(engine::Name(target.function->counters().target));
  PrintTable({{"target", "best", "median"},
              {name, Milliseconds(target.best()), Milliseconds(target.median())},
              {"fallback", Milliseconds(fallback.best()), Milliseconds(fallback.median())}});
  std::cout << absl::StrFormat("\n%s is %.3gx as fast as the fallback, by the medians of %s.\n",
                               name, fallback.median() / target.median(),
                               Count(target.ms.size(), "call"));
}

}  // namespace

absl::Status Bench(const Arguments& arguments) {
  TJ_ASSIGN_OR_RETURN(const ir::Graph graph, ReadGraph(arguments));
  Contender target, fallback;
  TJ_ASSIGN_OR_RETURN(const engine::Engine engine, MakeEngine(arguments.engine));
  TJ_ASSIGN_OR_RETURN(target.function, engine.MakeFunction(graph));
  TJ_ASSIGN_OR_RETURN(fallback.function, MakeFallback(graph, arguments.engine));
  TJ_ASSIGN_OR_RETURN(Inputs inputs, Inputs::Load(graph, arguments));
  if (arguments.pack) TJ_RETURN_IF_ERROR(inputs.PackFor(*target.function));
  target.inputs = inputs.packed();
  fallback.inputs = inputs.tensors();
  TJ_ASSIGN_OR_RETURN(const HostTensors outputs,
                      AllocateOutputs(*target.function, inputs.tensors()));
  target.outputs = fallback.outputs = outputs.views();
  // The fallback could not reach a device's tensors.
  if (const auto device = engine.OpenDevice(); device.ok() && !arguments.engine.allow_fallback) {
    TJ_RETURN_IF_ERROR(MoveToDevice(*device, target));
  }
  TJ_RETURN_IF_ERROR(Race(target, fallback, inputs, arguments.calls));
  arguments.json ? PrintJson(target, fallback) : PrintText(target, fallback);
  return absl::OkStatus();
}

}  // namespace tilejit::cli
