#include "frontends/ggml/backend/planner.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cctype>

#include "frontends/ggml/backend/abi.h"
#include "frontends/ggml/backend/settings.h"

namespace tilejit::ggml::backend {
namespace {

// ggml does not say when a graph is gone, so each of these is forgotten whole when it is full. The
// functions stay, so nothing compiles again.
constexpr size_t kKeptPrograms = 256;
constexpr size_t kKeptSteps = 4096;

// The op that is likely to take most of the time, in lower case.
std::string SubjectOf(const Stage& stage) {
  const auto weight = [](Node node) {
    return 2 * (node->op == GGML_OP_MUL_MAT_ID) + (node->op == GGML_OP_MUL_MAT);
  };
  std::string name = ggml_op_desc(std::ranges::max(stage.nodes, {}, weight));
  for (char& letter : name) letter = std::tolower(letter);
  return name;
}

std::string OpsOf(const Stage& stage) {
  std::string ops;
  for (Node node : stage.nodes) (ops += " ") += ggml_op_desc(node);
  return ops;
}

Status Compile(const Program& program, const Context& context) {
  std::vector<Tensor> inputs, outputs;
  for (const Binding& input : program.inputs) inputs.push_back(input.view);
  for (const Binding& output : program.outputs) outputs.push_back(output.view);
  return program.function->function.prepare(inputs, outputs, context);
}

}  // namespace

Status Planner::Plan(const ggml_cgraph& graph, const Context& context,
                     const std::vector<Step>** steps) {
  const uint64_t identity = IdentityOf(graph);
  if (const auto known = plans_.find(identity); identity != 0 && known != plans_.end()) {
    *steps = &known->second;
    return {};
  }
  if (programs_.size() > kKeptPrograms) programs_.clear();
  if (planned_steps_ > kKeptSteps) {
    plans_.clear();
    planned_steps_ = 0;
  }
  Split split(graph);
  const std::vector<OpRange> ranges = split.Cut();
  std::vector<Step> plan;
  do {
    plan.clear();
    for (const OpRange range : ranges) {
      if (Status added = AddSteps(split, range, plan); !added.ok()) return added;
    }
  } while (!CompileNewPrograms(context));
  planned_steps_ += plan.size() + 1;
  *steps = &(plans_[identity] = std::move(plan));
  return {};
}

// A stage that cannot be one graph is halved. An op by itself reads all its operands from memory.
Status Planner::AddSteps(const Split& split, OpRange range, std::vector<Step>& steps) {
  split.Describe(range, stage_);
  if (stage_.results.empty()) return {};
  const std::shared_ptr<Program> program = ProgramFor(stage_);
  const int ops = range.end - range.begin;
  if (program->failure.empty()) {
    std::vector<Node>& tensors =
        steps.emplace_back(Step{program, {}, stage_.nodes.back(), ops}).tensors;
    tensors.reserve(program->inputs.size() + program->outputs.size());
    for (const Binding& input : program->inputs) tensors.push_back(stage_.sources[input.tensor]);
    for (const Binding& output : program->outputs) tensors.push_back(stage_.results[output.tensor]);
    return {};
  }
  const std::string cause = "cannot run" + OpsOf(stage_) + ": " + program->failure;
  if (ops == 1) return {TILEJIT_REFUSED, cause.c_str()};
  if (Verbosity() > 0) SayOnce(cause + "; halving it");
  const int middle = range.begin + ops / 2;
  const Status first = AddSteps(split, {range.begin, middle}, steps);
  return first.ok() ? AddSteps(split, {middle, range.end}, steps) : first;
}

std::shared_ptr<Program> Planner::ProgramFor(const Stage& stage) {
  if (const auto known = programs_.find(stage.key); known != programs_.end()) return known->second;
  ++translations_;
  Translation translation = Translate(stage);
  auto program = std::make_shared<Program>(Program{nullptr, std::move(translation.inputs),
                                                   std::move(translation.outputs),
                                                   std::move(translation.failure)});
  if (program->failure.empty()) {
    program->function = FunctionFor(translation.graph, SubjectOf(stage));
    program->failure = program->function->function.status().message();
  }
  if (program->failure.empty()) {
    if (Verbosity() > 0) SayOnce(program->function->name + " takes" + OpsOf(stage));
    uncompiled_.push_back(program);
  }
  return programs_[stage.key] = program;
}

// Returns false if some turn out not to be valid graphs.
bool Planner::CompileNewPrograms(const Context& context) {
  const std::vector<std::shared_ptr<Program>> programs = std::exchange(uncompiled_, {});
  std::vector<Status> results(programs.size());
  std::atomic<bool> compiled = false;
#pragma omp parallel for schedule(dynamic) \
    num_threads(context.pool->threads) if (programs.size() > 1)
  for (size_t i = 0; i < programs.size(); ++i) {
    try {
      const auto& [name, function] = *programs[i]->function;
      const Counters before = function.counters();
      results[i] = Compile(*programs[i], context);
      const Counters after = function.counters();
      if (after.compiles == before.compiles) continue;
      compiled = true;
      const int64_t ms = after.compile_ms - before.compile_ms;
      if (Verbosity() > 0) Say("compiled " + name + " in " + std::to_string(ms) + " ms");
    } catch (const std::exception&) {  // The call will try again.
    }
  }
  if (compiled) malloc_trim(0);  // LLVM's memory would stay with the threads that used it.
  bool valid = true;
  for (size_t i = 0; i < programs.size(); ++i) {
    if (results[i].ok() || results[i].code() == TILEJIT_OUT_OF_MEMORY) continue;
    programs[i]->failure = results[i].message();
    valid = false;
  }
  return valid;
}

}  // namespace tilejit::ggml::backend
