#include "backends/ascend/compile/compile.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>

#include "backends/ascend/compile/emitter.h"
#include "backends/ascend/compile/epilogue.h"
#include "backends/ascend/compile/hoist.h"
#include "backends/ascend/compile/in_place.h"
#include "backends/ascend/compile/legalize.h"
#include "backends/ascend/compile/matmul_rewrites.h"
#include "backends/ascend/compile/merge.h"
#include "backends/ascend/compile/namer.h"
#include "backends/ascend/compile/place.h"
#include "backends/ascend/compile/plain_operands.h"
#include "backends/ascend/compile/schedule.h"
#include "backends/ascend/compile/spread.h"
#include "backends/ascend/compile/sync.h"
#include "backends/ascend/compile/unroll.h"
#include "backends/ascend/program/chip.h"
#include "ir/support/status.h"

namespace tilejit::ascend::compile {
namespace {

// An epilogue's strips start at this size, and are halved until they fit.
constexpr int64_t kMaxStripLanes = 8192;
// Tiles that can shrink do so until each transfer has two slots.
constexpr int kDoubleBuffered = 2;

struct Tuning {
  Options options;
  bool many_tasks = true;  // A core is likely to get several.
  int least_depth = 0;     // As for PlaceTiles.
  int64_t strip_lanes = kMaxStripLanes;
};

absl::StatusOr<Kernel> CompileBodies(Chip chip, const ir::tile::Kernel& source,
                                     const Tuning& tuning) {
  TJ_ASSIGN_OR_RETURN(std::vector<Task> tasks,
                      Legalize(chip, source, tuning.options, tuning.strip_lanes));
  Kernel kernel;
  if (tasks.size() > 1) kernel.handover = RingFor(chip, LargestPush(tasks[0].body));
  // The two bodies of a mixed kernel must keep the same loops around their hand-overs.
  std::optional<bool> pairs_tasks;
  for (auto& [core, body, starts] : tasks) {
    const bool hoists = core == Core::kVector && !kernel.handover;
    if (hoists) HoistFromLoops(chip, body);
    Block once = hoists && tuning.many_tasks ? TakeInvariants(chip, body, starts) : Block();
    SpreadTasks(source.grid, starts, body);
    body.statements.insert(body.statements.begin(), once.begin(), once.end());
    ComputeInPlace(chip, body);
    For& loop = std::get<For>(body.statements.back().what);
    const bool gains = UnrollTransfers(chip, body, loop.body);
    pairs_tasks = pairs_tasks.value_or(gains && tuning.many_tasks);
    if (*pairs_tasks) Unroll(body, loop);
    if (!once.empty()) {
      body.statements = {{If{Less(loop.begin, loop.end), std::move(body.statements)}}};
    }
    const int64_t ring = kernel.handover ? BytesInUb(chip, *kernel.handover) : 0;
    TJ_RETURN_IF_ERROR(PlaceTiles(chip, body, tuning.least_depth, ring));
    InsertSync(chip, body);
    (core == Core::kCube ? kernel.cube : kernel.vector) = std::move(body);
  }
  return kernel;
}

absl::StatusOr<Kernel> CompileKernel(Chip chip, const ir::tile::Module& module,
                                     const ir::tile::Kernel& source, Tuning tuning) {
  const bool mixed = HasHandover(source, source.body);
  if (mixed) tuning.least_depth = kDoubleBuffered;
  absl::StatusOr<Kernel> kernel = CompileBodies(chip, source, tuning);
  while (mixed && absl::IsResourceExhausted(kernel.status()) && tuning.strip_lanes > kFractal) {
    if ((tuning.strip_lanes /= 2) < kMaxStripLanes / 4) tuning.least_depth = 0;
    kernel = CompileBodies(chip, source, tuning);
  }
  if (!kernel.ok()) return Prefixed(kernel.status(), "kernel ", source.name, ": ");

  Namer name;
  for (const std::string& symbol : module.symbols) kernel->symbols.push_back(name("n_", symbol));
  for (const ir::tile::BufferDecl& buffer : source.buffers) {
    kernel->buffers.push_back(
        {name("gm_", buffer.name), buffer.access != ir::tile::Access::kIn, buffer.sliced});
  }
  kernel->name = name("tilejit_", source.name);
  return kernel;
}

bool HasMatmul(const ir::tile::Kernel& kernel) {
  return std::ranges::any_of(
      kernel.values, [](const auto& type) { return type && type->space == ir::tile::Space::kAcc; });
}

// Kernel `index`, with each temporary named for the first kernel that has it, and so writes it.
ir::tile::Kernel WithNamedTemporaries(const ir::Lowered& lowered, int index) {
  std::map<int, std::string> names;
  for (const ir::Plan::Launch& launch : lowered.plan.launches) {
    int outputs = 0;
    for (const ir::BufferRef& buffer : launch.buffers) {
      if (buffer.kind != ir::BufferRef::kTemporary || names.contains(buffer.index)) continue;
      names[buffer.index] = absl::StrCat(launch.name, "_out", outputs++);
    }
  }
  ir::tile::Kernel kernel = lowered.module.kernels[index];
  for (size_t i = 0; i < kernel.buffers.size(); ++i) {
    const ir::BufferRef buffer = lowered.plan.launches[index].buffers[i];
    if (buffer.kind == ir::BufferRef::kTemporary) kernel.buffers[i].name = names[buffer.index];
  }
  return kernel;
}

// Lowers the graph again, with smaller tiles for the kernels that did not fit, until all do.
absl::StatusOr<Compilation> CompileToFit(Chip chip, const ir::PrimitiveGraph& graph,
                                         const Options& options) {
  Scheduler scheduler(chip, options);
  std::map<int, Kernel> kernels;
  while (true) {
    TJ_ASSIGN_OR_RETURN(ir::Lowered lowered, ir::Lower(graph, scheduler));
    const ir::tile::Module& module = lowered.module;
    for (int i = 0; i < std::ssize(module.kernels); ++i) {
      if (kernels.contains(i)) continue;
      const ir::tile::Kernel source = WithNamedTemporaries(lowered, i);
      const int cores = DefaultClusters(chip) * (HasMatmul(source) ? 1 : kVectorCoresPerCluster);
      const Tuning tuning{options,
                          lowered.plan.launches[i].TaskCount(graph.TypicalSymbols()) > cores,
                          scheduler.ShrinksFreely(i) ? kDoubleBuffered : 0};
      absl::StatusOr<Kernel> kernel = CompileKernel(chip, module, source, tuning);
      if (kernel.ok()) {
        kernels.emplace(i, *std::move(kernel));
      } else if (!absl::IsResourceExhausted(kernel.status())) {
        return kernel.status();
      } else if (options.mixed && HasMatmul(source)) {
        // As a kernel of its own, an epilogue has all of UB.
        Options separate = options;
        separate.mixed = false;
        return CompileToFit(chip, graph, separate);
      } else if (!scheduler.Shrink(i)) {
        return Refused(kernel.status().message(), ", even at their smallest; split the graph");
      }
    }
    if (kernels.size() < module.kernels.size()) continue;
    Compilation compilation{std::move(lowered), {chip}};
    for (auto& [i, kernel] : kernels) {
      compilation.program.kernels.push_back(std::move(kernel));
      compilation.phases.push_back({i});
    }
    return compilation;
  }
}

}  // namespace

absl::StatusOr<Program> CompileModule(Chip chip, const ir::tile::Module& module,
                                      absl::string_view file) {
  Program program{chip};
  Namer name;
  for (const ir::tile::Kernel& source : module.kernels) {
    absl::StatusOr<Kernel> kernel = CompileKernel(chip, module, source, {});
    TJ_RETURN_IF_ERROR(Prefixed(kernel.status(), file, file.empty() ? "" : ": "));
    kernel->name = name("", kernel->name);
    program.kernels.push_back(*std::move(kernel));
  }
  return program;
}

absl::StatusOr<Compilation> CompileGraph(Chip chip, const ir::PrimitiveGraph& graph,
                                         const Options& options) {
  const ir::PrimitiveGraph rewritten = RewriteMatmuls(chip, graph, options);
  // Dequantizing a weight would lose sight of its packing.
  TJ_RETURN_IF_ERROR(ir::CheckPackings(rewritten, Scheduler(chip, options)));
  const RewrittenGraph plain = WithPlainOperands(rewritten);
  TJ_ASSIGN_OR_RETURN(Compilation compilation, CompileToFit(chip, plain.graph, options));
  compilation.lowered.plan.RenameNodes(
      [&](ir::NodeId node) { return rewritten.nodes[plain.origin[node]].call; });
  compilation.stages = compilation.lowered.plan.launches;
  if (options.merged) MergeLaunches(graph.TypicalSymbols(), compilation);
  return compilation;
}

}  // namespace tilejit::ascend::compile
