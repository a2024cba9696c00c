#include "tests/backends/ascend/compiler/harness.h"

#include <algorithm>

#include "backends/ascend/ascend_backend.h"
#include "backends/ascend/check/check.h"
#include "backends/ascend/compile/compile.h"
#include "backends/ascend/compile/walk.h"
#include "backends/ascend/program/text.h"
#include "backends/ascend/sim/simulator.h"
#include "frontends/text/parse.h"
#include "ir/graph/specialize.h"
#include "ir/support/status.h"

namespace tilejit::ascend {
namespace {

std::vector<const Body*> BodiesOf(const Program& program) {
  std::vector<const Body*> bodies;
  for (const Kernel& kernel : program.kernels) {
    if (kernel.cube) bodies.push_back(&*kernel.cube);
    if (kernel.vector) bodies.push_back(&*kernel.vector);
  }
  return bodies;
}

}  // namespace

absl::StatusOr<Layer> Layer::Compile(const std::string& chip, const std::string& text,
                                     int64_t typical, const compile::Options& options) {
  Layer layer;
  TJ_ASSIGN_OR_RETURN(const ir::Graph graph, text::ParseGraph(text, "layer.tj"));
  const std::vector<ir::DimBinding> dims(graph.dim_names().size(), {true, ir::SizeClass(typical)});
  TJ_ASSIGN_OR_RETURN(layer.graph, ir::Specialize(graph, {dims}));
  TJ_ASSIGN_OR_RETURN(layer.backend, MakeBackend(chip, 0));
  TJ_ASSIGN_OR_RETURN(const compile::Compilation result,
                      compile::CompileGraph(*FromName<Chip>(chip), layer.graph, options));
  layer.compiled = {result.lowered.plan, PrintProgram(result.program)};
  TJ_ASSIGN_OR_RETURN(layer.program, Checked(result.program));
  return layer;
}

absl::Status Layer::Run(const std::vector<Buffer>& inputs, const std::vector<Buffer>& outputs,
                        const std::vector<int64_t>& dims, int clusters) const {
  std::vector<std::vector<uint8_t>> workspace;
  std::vector<Buffer> all[] = {inputs, outputs, {}};  // By BufferRef::Kind.
  for (const ir::Plan::Temporary& temporary : compiled.plan.temporaries) {
    all[2].push_back(BufferOf(workspace.emplace_back(temporary.bytes.Evaluate(dims), 0x7f)));
  }
  absl::Status first_fault;
  int kernel = 0;
  for (const ir::Plan::Launch& launch : compiled.plan.launches) {
    std::vector<Buffer> buffers;
    for (const ir::BufferRef& ref : launch.buffers) buffers.push_back(all[ref.kind][ref.index]);
    // Going on after a fault shows what a card, which reports none, would give.
    first_fault.Update(Simulate(program, {kernel++, launch.TaskCount(dims), buffers, dims},
                                {.clusters = clusters}));
  }
  return first_fault;
}

absl::StatusOr<Program> Checked(const Program& program) {
  TJ_ASSIGN_OR_RETURN(Program parsed, ParseProgram(PrintProgram(program), "test.program"));
  TJ_RETURN_IF_ERROR(CheckProgram(parsed, "test.program"));
  return parsed;
}

template <typename Kind>
std::vector<Kind> All(const Program& program) {
  std::vector<Kind> found;
  for (const Body* body : BodiesOf(program)) {
    compile::ForEachStatement(body->statements, [&](const Statement& statement) {
      if (const auto* kind = std::get_if<Kind>(&statement.what)) found.push_back(*kind);
    });
  }
  return found;
}
template std::vector<Instruction> All(const Program&);
template std::vector<Barrier> All(const Program&);
template std::vector<SyncAll> All(const Program&);
template std::vector<Read> All(const Program&);
template std::vector<WaitFlag> All(const Program&);

std::vector<Tile> TilesIn(const Program& program, Space space) {
  std::vector<Tile> tiles;
  for (const Body* body : BodiesOf(program)) {
    std::ranges::copy_if(body->tiles, std::back_inserter(tiles),
                         [&](const Tile& tile) { return tile.space == space; });
  }
  return tiles;
}

int CountOf(const Program& program, Op op) {
  return std::ranges::count(All<Instruction>(program), op, &Instruction::op);
}

}  // namespace tilejit::ascend
