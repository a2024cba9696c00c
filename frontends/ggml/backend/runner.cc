#include "frontends/ggml/backend/runner.h"

#include <cstring>
#include <iomanip>
#include <sstream>

#include "frontends/ggml/backend/rules/rules.h"
#include "frontends/ggml/backend/settings.h"
#include "frontends/ggml/backend/weights.h"

namespace tilejit::ggml::backend {
namespace {

constexpr size_t kCopyTaskBytes = 1 << 17;

// The whole team, even for fewer jobs: GCC's runtime ends the threads that a team leaves out.
void RunOnOpenMp(void* pool, int32_t count, tilejit_job job, void* state) {
#pragma omp parallel for num_threads(static_cast<Pool*>(pool)->threads) if (count > 1)
  for (int32_t index = 0; index < count; ++index) job(state, index);
}

bool Overlap(Node a, Node b) {
  const auto start = [](Node tensor) { return reinterpret_cast<uintptr_t>(tensor->data); };
  if (start(a) > start(b)) std::swap(a, b);
  return start(b) - start(a) < ggml_nbytes(a);
}

void Copy(std::byte* to, const std::byte* from, size_t bytes, int threads) {
#pragma omp parallel for num_threads(threads) if (bytes > kCopyTaskBytes)
  for (size_t at = 0; at < bytes; at += kCopyTaskBytes) {
    std::memcpy(to + at, from + at, std::min(kCopyTaskBytes, bytes - at));
  }
}

}  // namespace

Runner::Runner() {
  pool_.threads = GGML_DEFAULT_N_THREADS;
  pool_.run = RunOnOpenMp;
  pool_.user = &pool_;
  context_.pool = &pool_;
}

ggml_status Runner::Compute(const ggml_cgraph& graph) {
  const Clock::time_point start = Clock::now();
  const int64_t translations = planner_.translations();
  const std::vector<Step>* steps = nullptr;
  Status status = WeightsAreDamaged()
                      ? Status(TILEJIT_OUT_OF_MEMORY, "memory ran out while weights were packed")
                      : planner_.Plan(graph, context_, &steps);
  const Clock::time_point planned = Clock::now();
  for (size_t i = 0; status.ok() && i < steps->size(); ++i) {
    if (should_abort_ && should_abort_(abort_data_)) return GGML_STATUS_ABORTED;
    status = Run((*steps)[i]);
  }
  ++splits_;
  (planner_.translations() == translations ? finding_ : translating_) += planned - start;
  running_ += Clock::now() - planned;
  if (status.ok()) return GGML_STATUS_SUCCESS;
  Say(status.message());
  return status.code() == TILEJIT_OUT_OF_MEMORY ? GGML_STATUS_ALLOC_FAILED : GGML_STATUS_FAILED;
}

Status Runner::Run(const Step& step) {
  const Program& program = *step.program;
  if (ListsCellTwice(step.last_op)) {
    return {TILEJIT_BAD_INPUT, "attention lists a cell of the cache twice; list each once"};
  }
  views_.clear();
  for (const Binding& input : program.inputs) views_.push_back(input.view.view());
  for (const Binding& output : program.outputs) views_.push_back(output.view.view());
  for (size_t i = 0; i < views_.size(); ++i) views_[i].data = step.tensors[i]->data;
  MoveOverwrittenInputs(step);
  ++steps_;
  ops_ += step.ops;
  const size_t inputs = program.inputs.size();
  return Status(tilejit_function_call(program.function->function.handle(), views_.data(), inputs,
                                      &views_[inputs], program.outputs.size(), &context_));
}

// ggml's allocator gives a result the memory of any tensor that earlier ops have finished with. A
// fused stage may still be reading that one, so the stage is given a copy of it.
void Runner::MoveOverwrittenInputs(const Step& step) {
  const size_t inputs = step.program->inputs.size();
  size_t copied = 0;
  for (size_t i = 0; i < inputs; ++i) {
    Node input = step.tensors[i];
    const auto overwrites = [&](Node result) {
      const bool updates = result->op == GGML_OP_SET_ROWS && result->src[2] == input;
      return !updates && Overlap(result, input);
    };
    if (std::none_of(step.tensors.begin() + inputs, step.tensors.end(), overwrites)) continue;
    if (copied == copies_.size()) copies_.emplace_back();
    std::vector<std::byte>& copy = copies_[copied++];
    const size_t bytes = ggml_nbytes(input), line = 64;
    if (copy.size() < bytes + line) copy = std::vector<std::byte>(bytes + line);
    std::byte* aligned = copy.data() + -reinterpret_cast<uintptr_t>(copy.data()) % line;
    Copy(aligned, static_cast<const std::byte*>(input->data), bytes, pool_.threads);
    views_[i].data = aligned;
  }
}

std::string Runner::Summary() const {
  const auto ms = [](Clock::duration time) {
    return std::chrono::duration<double, std::milli>(time).count();
  };
  std::ostringstream line;
  line << std::fixed << std::setprecision(1) << "ran " << ops_ << " ops of " << splits_
       << " splits as " << steps_ << " calls in " << ms(running_) << " ms; known graphs took "
       << ms(finding_) << " ms to find, and new ones " << ms(translating_)
       << " ms to translate and compile";
  return line.str();
}

}  // namespace tilejit::ggml::backend
