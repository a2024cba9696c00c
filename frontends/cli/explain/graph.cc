#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_join.h"

#include "backends/ascend/ascend_backend.h"
#include "engine/targets.h"
#include "frontends/cli/explain/call.h"
#include "frontends/cli/explain/explain.h"
#include "ir/support/status.h"
#include "ir/tile/text.h"

namespace tilejit::explain {
namespace {

std::optional<ascend::Chip> ChipOf(engine::Target target) {
  const absl::string_view name = engine::Name(target);
  return ascend::FromName<ascend::Chip>(name.substr(0, name.find('-')));
}

std::string Box(const ir::tile::TileType& type) {
  return absl::StrCat(ir::Name(type.dtype), "[", type.rows, ", ", type.cols, "]");
}

void DescribeMatmuls(const ir::tile::Kernel& kernel, const ir::tile::Region& region,
                     std::set<std::string>& steps) {
  for (const ir::tile::Op& op : region) {
    if (const ir::tile::Region* body = BodyOf(op)) DescribeMatmuls(kernel, *body, steps);
    if (const auto* mma = op.As<ir::tile::op::Mma>()) {
      steps.insert(absl::StrCat(Box(kernel.type(mma->left)), " by ", Box(kernel.type(mma->right))));
    }
  }
}

// The tile IR is the schedule's one record, so this is read from it.
void AddSchedule(const ir::tile::Kernel& kernel, const Call& call, KernelReport& row) {
  std::vector<std::string> axes;
  for (const ir::GridAxis& axis : kernel.grid) {
    axes.push_back(absl::StrCat(axis.extent.Evaluate(call.symbols()),
                                axis.groups > 0 ? " rows, by expert," : "", " in steps of ",
                                axis.step));
  }
  row.schedule.emplace_back("Grid", axes.empty() ? "one task" : absl::StrJoin(axes, "; "));
  std::set<std::string> steps;
  DescribeMatmuls(kernel, kernel.body, steps);
  for (const std::string& step : steps) row.schedule.emplace_back("Matmul step", step);
  const auto size = [](const std::optional<ir::tile::TileType>& type) {
    const bool vector = type && type->space == ir::tile::Space::kVec;
    return vector ? type->rows * type->cols * ir::ByteSize(type->dtype) : 0;
  };
  const auto largest = std::ranges::max_element(kernel.values, {}, size);
  if (largest != kernel.values.end() && size(*largest) > 0) {
    row.schedule.emplace_back("Vector tile", Box(**largest));
  }
}

// A kernel that only rounds an op's operand, or holds its constant, has not fused that op.
bool IsOwnWork(const ir::PrimitiveGraph& graph, const ir::Node& node) {
  if (node.call < 0 || node.shape.empty()) return false;
  const auto* map = node.As<ir::primitive::Map>();
  return map == nullptr || map->op != ir::ScalarOp::kCast || graph.calls[node.call] == "cast";
}

// For each matmul, the last part that multiplies for it. Later ones only add up its pieces.
std::map<ir::NodeId, int> Multipliers(const Parts& parts, const ir::PrimitiveGraph& graph) {
  std::map<ir::NodeId, int> multipliers;
  for (int part = 0; part < std::ssize(parts.launches); ++part) {
    std::set<std::string> steps;
    DescribeMatmuls(parts.module.kernels[part], parts.module.kernels[part].body, steps);
    for (ir::NodeId id : parts.launches[part].nodes) {
      if (!steps.empty() && graph.nodes[id].As<ir::primitive::Matmul>()) multipliers[id] = part;
    }
  }
  return multipliers;
}

void AddParts(const Parts& parts, const Call& call, Report& report) {
  const std::map<ir::NodeId, int> multipliers = Multipliers(parts, call.graph());
  std::vector<std::vector<ir::NodeId>> computed;
  for (size_t i = 0; i < parts.rows.size(); ++i) {
    KernelReport& row = report.kernels[i];
    std::set<ir::NodeId> nodes;
    std::set<int> calls;
    std::vector<absl::string_view> names;
    ir::tile::Module module{parts.module.target, parts.module.symbols};
    for (int part : parts.rows[i]) {
      const ir::Plan::Launch& launch = parts.launches[part];
      names.push_back(launch.name);
      row.tasks += launch.TaskCount(call.symbols());
      module.kernels.push_back(parts.module.kernels[part]);
      AddSchedule(module.kernels.back(), call, row);
      // Launches that share their nodes prepare for the last of them, which is given the work.
      const bool prepares =
          part + 1 < parts.launches.size() && parts.launches[part + 1].nodes == launch.nodes;
      for (ir::NodeId id : launch.nodes) {
        const ir::Node& node = call.graph().nodes[id];
        const auto matmul = multipliers.find(id);
        if (matmul == multipliers.end() ? !prepares : matmul->second == part) nodes.insert(id);
        if (IsOwnWork(call.graph(), node)) calls.insert(node.call);
      }
    }
    row.name = absl::StrJoin(names, " + ");
    row.calls.assign(calls.begin(), calls.end());
    row.excerpts.push_back({"Tile IR", ir::tile::PrintModule(module)});
    computed.emplace_back(nodes.begin(), nodes.end());
  }
  const WorkCounter counter(call.graph(), call.symbols(), report.routing);
  report.work = counter.OfGraph();
  const std::vector<Work> works = counter.OfKernels(computed);
  for (size_t i = 0; i < works.size(); ++i) report.kernels[i].work = works[i];
  // The fallback has no parts, and one entry.
  if (parts.rows.empty() && !report.kernels.empty()) report.kernels[0].work = report.work;
}

}  // namespace

absl::StatusOr<Report> TimeGraph(const Subject& subject) {
  const ir::Graph& graph = subject.graph;
  const engine::Options& options = subject.options;
  Report report{.file = graph.file(), .target = std::string(engine::Name(options.target))};
  for (int dim = 0; dim < graph.dim_names().size(); ++dim) {
    report.sizes.emplace_back(graph.dim_names()[dim], *subject.dims.value(dim));
  }
  const std::optional<ascend::Chip> chip = ChipOf(options.target);
  // A card's own back end would ask for its toolchain, which the model does not need.
  TJ_ASSIGN_OR_RETURN(
      const std::unique_ptr<Backend> backend,
      chip ? ascend::MakeBackend(Name(*chip), options.cores) : engine::MakeBackend(options));
  TJ_ASSIGN_OR_RETURN(Call call, Call::Specialize(subject, backend.get()));
  for (size_t i = 0; i < graph.calls().size(); ++i) {
    report.calls.push_back({call.graph().calls[i], graph.calls()[i].place.line});
  }
  TJ_ASSIGN_OR_RETURN(const Parts parts,
                      chip ? Model(*chip, call, report) : Measure(backend.get(), call, report));
  AddParts(parts, call, report);
  return report;
}

absl::StatusOr<Report> ExplainGraph(const Subject& subject) {
  TJ_ASSIGN_OR_RETURN(Report report, TimeGraph(subject));
  if (report.modelled()) return report;
  TJ_ASSIGN_OR_RETURN(report.roofs, MeasureRoofs(subject.options, report.work));
  return report;
}

}  // namespace tilejit::explain
