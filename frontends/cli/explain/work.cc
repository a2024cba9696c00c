#include "frontends/cli/explain/work.h"

#include <algorithm>
#include <set>

#include "absl/algorithm/container.h"

namespace tilejit::explain {
namespace {

namespace primitive = ir::primitive;

double ShareWithRows(const std::vector<int64_t>& rows) {
  return 1 - static_cast<double>(std::ranges::count(rows, 0)) / rows.size();
}

// The narrower operand's, which is the faster. A quantized weight counts as bytes, unless both
// sides are FP4.
ir::DType MatmulType(const ir::PrimitiveGraph& graph, const ir::Node& matmul) {
  if (const auto& quantization = matmul.As<primitive::Matmul>()->quantization) {
    const bool is_mx = ir::MatmulOperands(matmul).mx_scales.has_value();
    return is_mx && quantization->format == ir::DType::kE2M1 ? quantization->format
                                                             : ir::DType::kI8;
  }
  const ir::MatmulOperands operands(matmul);
  const ir::DType x = graph.nodes[operands.x].dtype, w = graph.nodes[operands.w].dtype;
  return ir::ByteSize(x) < ir::ByteSize(w) ? x : w;
}

}  // namespace

double Work::total_operations() const {
  double total = 0;
  for (const auto& [dtype, count] : operations) total += count;
  return total;
}

double Roofs::MemorySeconds(const Work& work) const { return bytes > 0 ? work.bytes / bytes : 0; }

double Roofs::MatmulSeconds(const Work& work) const {
  double seconds = 0;
  for (const auto& [dtype, count] : work.operations) {
    if (const auto roof = operations.find(dtype); roof != operations.end()) {
      seconds += count / roof->second;
    }
  }
  return seconds;
}

double Roofs::LeastSeconds(const Work& work) const {
  return std::max(MemorySeconds(work), MatmulSeconds(work));
}

WorkCounter::WorkCounter(const ir::PrimitiveGraph& graph, absl::Span<const int64_t> symbols,
                         const Routing& routing)
    : graph_(graph), symbols_(symbols), routing_(routing), views_(ir::AllViews(graph)) {}

double WorkCounter::Elements(ir::NodeId id) const {
  return ir::ElementCount(graph_.nodes[id].shape).Evaluate(symbols_);
}

double WorkCounter::BytesOf(ir::NodeId id) const {
  return Elements(id) * ir::ByteSize(graph_.nodes[id].dtype);
}

const std::vector<int64_t>* WorkCounter::RowsBehind(ir::NodeId id) const {
  const auto rows = routing_.find(views_[id].base);
  return rows == routing_.end() ? nullptr : &rows->second;
}

double WorkCounter::ShareNeeded(const ir::Node& user, int operand) const {
  const ir::NodeId id = user.operands[operand];
  if (user.As<primitive::Matmul>()) {
    const ir::MatmulOperands operands(user);
    if (!operands.offsets || (id != operands.w && id != operands.scales && id != operands.zeros))
      return 1;
    const std::vector<int64_t>* rows = RowsBehind(*operands.offsets);
    return rows ? ShareWithRows(*rows) : 1;
  }
  const auto* gather = user.As<primitive::Gather>();
  if (gather == nullptr || operand != 0) return 1;
  // A sort also gives each row's expert, by which scales and biases are picked.
  const ir::Dim& choices = graph_.nodes[id].shape[gather->axis];
  const std::vector<int64_t>* rows = RowsBehind(user.operands[1]);
  if (rows && choices.constant() == std::ssize(*rows)) return ShareWithRows(*rows);
  const double picked = ir::ElementCount(user.shape).Evaluate(symbols_);
  return picked < Elements(id) ? picked / Elements(id) : 1;
}

WorkCounter::Bytes WorkCounter::Reads(absl::Span<const ir::NodeId> nodes) const {
  const std::set<ir::NodeId> own(nodes.begin(), nodes.end());
  std::map<ir::NodeId, double> by_view;
  for (ir::NodeId id : nodes) {
    const ir::Node& node = graph_.nodes[id];
    if (node.IsView()) continue;
    for (int i = 0; i < node.Reads().size(); ++i) {
      double& bytes = by_view[node.operands[i]];
      bytes = std::max(bytes, BytesOf(node.operands[i]) * ShareNeeded(node, i));
    }
  }
  Bytes reads;
  for (const auto& [id, bytes] : by_view) {
    const ir::NodeId base = views_[id].base;
    const ir::Node& source = graph_.nodes[base];
    if (!source.As<primitive::Input>() && (own.contains(base) || source.operands.empty())) continue;
    reads[base] = std::min(reads[base] + bytes, BytesOf(base));
  }
  return reads;
}

Work WorkCounter::Count(absl::Span<const ir::NodeId> nodes) const {
  Work work;
  for (ir::NodeId id : nodes) {
    const ir::Node& node = graph_.nodes[id];
    for (size_t i = 0; i < graph_.results.size(); ++i) {
      if (graph_.results[i] == id) work.bytes += Elements(id) * ByteSize(graph_.outputs[i].dtype);
    }
    if (!node.As<primitive::Matmul>()) continue;
    const ir::MatmulOperands operands(node);
    const std::vector<int64_t>* rows = operands.offsets ? RowsBehind(*operands.offsets) : nullptr;
    const double depth = graph_.nodes[operands.x].shape.back().Evaluate(symbols_);
    const double results =
        rows ? absl::c_accumulate(*rows, 0.0) * node.shape[1].Evaluate(symbols_) : Elements(id);
    work.operations[MatmulType(graph_, node)] += 2 * results * depth;
  }
  for (const auto& [base, bytes] : Reads(nodes)) work.bytes += bytes;
  return work;
}

Work WorkCounter::OfGraph() const {
  std::vector<ir::NodeId> all(graph_.nodes.size());
  absl::c_iota(all, 0);
  return Count(all);
}

std::vector<Work> WorkCounter::OfKernels(absl::Span<const std::vector<ir::NodeId>> kernels) const {
  std::set<ir::NodeId> stored;
  for (const std::vector<ir::NodeId>& nodes : kernels) {
    for (const auto& [base, bytes] : Reads(nodes)) stored.insert(base);
  }
  std::vector<Work> works;
  for (const std::vector<ir::NodeId>& nodes : kernels) {
    Work& work = works.emplace_back(Count(nodes));
    for (ir::NodeId id : nodes) {
      if (stored.erase(id) > 0 && !graph_.nodes[id].As<primitive::Input>()) {
        work.bytes += BytesOf(id);
      }
    }
  }
  return works;
}

}  // namespace tilejit::explain
