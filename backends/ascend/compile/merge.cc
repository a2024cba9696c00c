#include "backends/ascend/compile/merge.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"

#include "backends/ascend/compile/epilogue.h"
#include "backends/ascend/compile/namer.h"
#include "backends/ascend/compile/rename.h"
#include "backends/ascend/compile/spread.h"
#include "backends/ascend/compile/walk.h"
#include "backends/ascend/program/chip.h"
#include "ir/lower/slots.h"

namespace tilejit::ascend::compile {
namespace {

using ir::Plan;

// These bound a launch's code and its arguments.
constexpr int kMaxMergedStatements = 12000;
constexpr size_t kMaxStages = 24;
// The stages count their own tasks. This only asks for every core.
constexpr int64_t kTasksForAllCores = 1024;
// A temporary of this size takes a share of L2 that is worth keeping for others.
constexpr int64_t kLargeTemporaryBytes = 8 << 20;

using Phase = std::vector<int>;  // Kernels that do not depend on each other.

int CountStatements(const Kernel& kernel) {
  int count = 0;
  for (const Core core : {Core::kCube, Core::kVector}) {
    if (!kernel.body(core)) continue;
    ForEachStatement(kernel.body(core)->statements, [&](const Statement&) { ++count; });
  }
  return count;
}

class Merger {
 public:
  Merger(absl::Span<const int64_t> symbols, const Plan& plan, const Program& program)
      : symbols_(symbols),
        launches_(plan.launches),
        aliases_(plan.safe_aliases),
        program_(program) {
    for (int i = 0; i < std::ssize(launches_); ++i) late_.push_back(ExpandsInputs(plan, i));
  }

  // The phases of each launch.
  std::vector<std::vector<Phase>> Arrange() const {
    std::vector<std::vector<Phase>> arranged;
    size_t stages = 0;
    int statements = 0;
    int last = -1;
    for (const int i : Order()) {
      const int own = CountStatements(program_.kernels[i]);
      if (last < 0 || launches_[last].check || StandsAlone(last) || StandsAlone(i) ||
          stages == kMaxStages || statements + own > kMaxMergedStatements) {
        arranged.emplace_back();
        stages = statements = 0;
      }
      last = i;
      ++stages;
      statements += own;
      AddToPhases(i, arranged.back());
    }
    return arranged;
  }

  // With the buffers of all of `stages`.
  Plan::Launch LaunchOf(const std::vector<int>& stages) const {
    if (stages.size() == 1) return launches_[stages[0]];
    const auto [first, last] = std::ranges::minmax(stages);
    Plan::Launch merged{absl::StrCat(launches_[first].name, "_to_", launches_[last].name),
                        {},
                        {{kTasksForAllCores}},
                        launches_[last].check};
    std::set<int> nodes;
    for (int stage : stages) {
      const std::vector<int>& own = launches_[stage].nodes;
      nodes.insert(own.begin(), own.end());
      for (const ir::BufferRef& buffer : launches_[stage].buffers) {
        if (std::ranges::count(merged.buffers, buffer) == 0) merged.buffers.push_back(buffer);
      }
    }
    merged.nodes.assign(nodes.begin(), nodes.end());
    return merged;
  }

  Kernel KernelOf(const std::vector<Phase>& phases, const Plan::Launch& launch) const {
    const Kernel& first = program_.kernels[phases[0][0]];
    if (phases.size() == 1 && phases[0].size() == 1) return first;
    Kernel merged{.name = "tilejit_" + launch.name,
                  .buffers = std::vector<Parameter>(launch.buffers.size()),
                  .symbols = first.symbols,
                  .cube = Body(),
                  .vector = Body()};
    int64_t pushed = 0;
    for (const Phase& phase : phases) {
      if (&phase != &phases.front()) {
        for (Body* body : {&*merged.cube, &*merged.vector}) body->statements.push_back({SyncAll{}});
      }
      std::array<int64_t, kCount<Core>> tasks_before{};
      for (int stage : phase) {
        const Kernel& kernel = program_.kernels[stage];
        if (kernel.handover) pushed = std::max(pushed, LargestPush(*kernel.cube));
        int64_t& before = tasks_before[kernel.cube ? 0 : 1];
        Append(stage, before, ShareBuffers(stage, launch, merged), merged);
        before += std::min(launches_[stage].TaskCount(symbols_), kTasksForAllCores);
      }
    }
    if (pushed > 0) merged.handover = RingFor(program_.chip, pushed);
    Namer name;
    for (Parameter& buffer : merged.buffers) buffer.name = name("", buffer.name);
    return merged;
  }

 private:
  bool StandsAlone(int stage) const { return launches_[stage].exchange || launches_[stage].copies; }

  // Whether the stage reads only inputs, and writes only large temporaries.
  bool ExpandsInputs(const Plan& plan, int stage) const {
    const Plan::Launch& launch = launches_[stage];
    const Kernel& kernel = program_.kernels[stage];
    if (kernel.cube || launch.check || StandsAlone(stage)) return false;
    for (size_t i = 0; i < launch.buffers.size(); ++i) {
      const auto [kind, index] = launch.buffers[i];
      if (kind == ir::BufferRef::kInput) continue;
      if (kind != ir::BufferRef::kTemporary || !kernel.buffers[i].written) return false;
      if (plan.temporaries[index].bytes.Evaluate(symbols_) < kLargeTemporaryBytes) return false;
    }
    return true;
  }

  // The plan's order, but that a late stage comes just before the first that depends on it.
  std::vector<int> Order() const {
    std::vector<int> order, waiting;
    for (int stage = 0; stage < std::ssize(launches_); ++stage) {
      std::erase_if(waiting, [&](int other) {
        if (Depends(stage, other)) order.push_back(other);
        return !order.empty() && order.back() == other;
      });
      (late_[stage] ? waiting : order).push_back(stage);
    }
    order.insert(order.end(), waiting.begin(), waiting.end());
    return order;
  }

  bool MayOverwrite(ir::BufferRef later, ir::BufferRef earlier) const {
    return later.kind == ir::BufferRef::kOutput && earlier.kind == ir::BufferRef::kInput &&
           std::ranges::count(aliases_, ir::Alias{later.index, earlier.index}) > 0;
  }

  bool Depends(int later, int earlier) const {
    const std::vector<ir::BufferRef>& mine = launches_[later].buffers;
    const std::vector<ir::BufferRef>& theirs = launches_[earlier].buffers;
    for (size_t i = 0; i < mine.size(); ++i) {
      const auto is_overwritten = [&](ir::BufferRef read) { return MayOverwrite(mine[i], read); };
      if (std::ranges::any_of(theirs, is_overwritten)) return true;
      const size_t j = std::ranges::find(theirs, mine[i]) - theirs.begin();
      if (j < theirs.size() && (program_.kernels[later].buffers[i].written ||
                                program_.kernels[earlier].buffers[j].written)) {
        return true;
      }
    }
    return false;
  }

  // A check comes last, so that its status is still there when the launch ends.
  void AddToPhases(int stage, std::vector<Phase>& phases) const {
    const auto is_needed = [&](const Phase& phase) {
      return std::ranges::any_of(phase, [&](int other) { return Depends(stage, other); });
    };
    const auto is_open = [&](const Phase& phase) { return !program_.kernels[phase[0]].handover; };
    auto phase = std::find_if(phases.rbegin(), phases.rend(), is_needed).base();
    if ((launches_[stage].check || late_[stage]) && phase != phases.end()) phase = phases.end() - 1;
    phase = program_.kernels[stage].handover ? phases.end()
                                             : std::find_if(phase, phases.end(), is_open);
    (phase == phases.end() ? phases.emplace_back() : *phase).push_back(stage);
  }

  // Returns where the stage's buffers are among the launch's.
  std::vector<int> ShareBuffers(int stage, const Plan::Launch& launch, Kernel& merged) const {
    std::vector<int> numbers;
    for (const Parameter& own : program_.kernels[stage].buffers) {
      const ir::BufferRef buffer = launches_[stage].buffers[numbers.size()];
      numbers.push_back(std::ranges::find(launch.buffers, buffer) - launch.buffers.begin());
      Parameter& shared = merged.buffers[numbers.back()];
      shared = {own.name, own.written || shared.written, own.sliced};
    }
    return numbers;
  }

  // Its first task goes to the core after the one that has the last of the `tasks_before`.
  void Append(int stage, int64_t tasks_before, std::vector<int> buffers, Kernel& merged) const {
    const Kernel& kernel = program_.kernels[stage];
    Expr core = Expr::Leaf(Expr::kBlock), cores = Expr::Leaf(Expr::kBlocks);
    if (!kernel.cube) {
      core = core * kVectorCoresPerCluster + Expr::Leaf(Expr::kSubBlock);
      cores = cores * kVectorCoresPerCluster;
    }
    if (tasks_before > 0) core = (core + (cores - 1) * tasks_before) % cores;
    const Replacements replacements{
        {{Expr::Leaf(Expr::kBlock), core},
         {Expr::Leaf(Expr::kBlocks), cores},
         {Expr::Leaf(Expr::kTasks), TaskCountOf(launches_[stage].grid)}},
        std::move(buffers)};
    for (const Core kind : {Core::kCube, Core::kVector}) {
      const std::optional<Body>& from = kernel.body(kind);
      if (!from) continue;
      Body& into = kind == Core::kCube ? *merged.cube : *merged.vector;
      for (Statement& statement : CopyBlock(*from, from->statements, into, replacements)) {
        statement.stage = Namer()("", launches_[stage].name);
        into.statements.push_back(std::move(statement));
      }
    }
  }

  absl::Span<const int64_t> symbols_;
  std::vector<Plan::Launch> launches_;
  std::vector<ir::Alias> aliases_;
  const Program& program_;
  // By stage: it waits until its results are needed, and then runs beside the stages before.
  std::vector<bool> late_;
};

}  // namespace

void MergeLaunches(absl::Span<const int64_t> symbols, Compilation& compilation) {
  Plan& plan = compilation.lowered.plan;
  const Merger merger(symbols, plan, compilation.program);
  const std::vector<std::vector<Phase>> arranged = merger.Arrange();

  plan.launches.clear();
  for (const std::vector<Phase>& phases : arranged) {
    for (const Phase& phase : phases) plan.launches.push_back(merger.LaunchOf(phase));
  }
  ir::AssignSlots(symbols, plan);

  plan.launches.clear();
  compilation.phases.clear();
  std::vector<Kernel> kernels;
  for (const std::vector<Phase>& phases : arranged) {
    compilation.phases.insert(compilation.phases.end(), phases.begin(), phases.end());
    std::vector<int> stages;
    for (const Phase& phase : phases) stages.insert(stages.end(), phase.begin(), phase.end());
    kernels.push_back(merger.KernelOf(phases, plan.launches.emplace_back(merger.LaunchOf(stages))));
  }
  compilation.program.kernels = std::move(kernels);
}

}  // namespace tilejit::ascend::compile
