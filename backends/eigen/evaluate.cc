#include "backends/eigen/evaluate.h"

#include <algorithm>
#include <new>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include "absl/cleanup/cleanup.h"

#include "backends/eigen/elementwise.h"
#include "backends/eigen/indexing.h"
#include "backends/eigen/machine.h"
#include "backends/eigen/matmul.h"
#include "backends/eigen/quantized_weights.h"
#include "backends/eigen/tensor.h"
#include "ir/graph/ranks.h"
#include "ir/support/overloaded.h"
#include "ir/support/status.h"

namespace tilejit::eigen {
namespace {

namespace primitive = ir::primitive;
using ir::DType;
using ir::ScalarOp;

// An operand's memory that a Map may overwrite with its result, or else new memory.
Tensor MapDestination(absl::Span<const Tensor> operands, DType dtype, const Sizes& sizes) {
  for (const Tensor& operand : operands) {
    if (operand.storage.use_count() == 1 && operand.dtype == dtype && operand.sizes == sizes &&
        operand.IsDenseTemporary()) {
      return operand;
    }
  }
  return Tensor::Allocate(dtype, sizes);
}

// Whether a matmul would compute the same from the node's operand, which it widens to f32 itself.
bool OnlyWidens(const ir::PrimitiveGraph& graph, const ir::Node& node) {
  const auto* map = node.As<primitive::Map>();
  if (map == nullptr || map->op != ScalarOp::kCast || !ir::IsFloat(node.dtype)) return false;
  const ir::Node& operand = graph.nodes[node.operands[0]];
  return operand.shape == node.shape &&
         (node.dtype == DType::kF32 || ir::ByteSize(operand.dtype) == 1);
}

std::vector<Buffer> MemoryOf(absl::Span<const Tensor> dense) {
  std::vector<Buffer> buffers;
  for (const Tensor& tensor : dense) {
    buffers.push_back({tensor.At(tensor.origin), tensor.count() * tensor.element_bytes()});
  }
  return buffers;
}

class Evaluator {
 public:
  Evaluator(const ir::PrimitiveGraph& graph, absl::Span<const Buffer> inputs,
            absl::Span<const Buffer> outputs, absl::Span<const int64_t> symbols, Machine& machine)
      : graph_(graph),
        inputs_(inputs),
        outputs_(outputs),
        symbols_(symbols),
        machine_(machine),
        values_(graph.nodes.size()),
        uses_left_(graph.nodes.size()),
        uses_as_weights_(graph.nodes.size()) {
    for (const ir::Node& node : graph.nodes) {
      for (ir::NodeId operand : node.operands) ++uses_left_[operand];
      if (node.As<primitive::Matmul>()) ++uses_as_weights_[node.operands[1]];
    }
    for (ir::NodeId result : graph.results) ++uses_left_[result];
  }

  absl::Status Run(const EvaluateOptions& options) {
    const absl::Cleanup undo = [this] {
      for (auto old = overwritten_.rbegin(); old != overwritten_.rend(); ++old) {
        Scatter(machine_, old->axis, old->ids, old->rows, old->x);
      }
    };
    for (ir::NodeId id = 0; id < graph_.nodes.size(); ++id) {
      const ir::Node& node = graph_.nodes[id];
      std::vector<Tensor> operands;
      for (ir::NodeId operand : node.operands) operands.push_back(Use(operand));
      const bool left_to_matmuls =
          uses_as_weights_[id] == uses_left_[id] && OnlyWidens(graph_, node);
      values_[id] = left_to_matmuls ? operands[0] : Compute(node, operands);
      if (bad_id_) return ir::BadIdError(graph_, id, bad_id_->position, bad_id_->id, symbols_);
      if (node.As<primitive::Exchange>()) {
        operands.push_back(values_[id]);
        TJ_RETURN_IF_ERROR(
            options.exchange(ir::DescribeExchange(graph_, node), MemoryOf(operands)));
      }
      if (node.As<primitive::GroupBy>() && options.on_sort) {
        options.on_sort(id, values_[id].elements<int32_t>());
      }
    }
    for (int i = 0; i < outputs_.size(); ++i) {
      const Tensor output = Tensor::Borrow(graph_.outputs[i], outputs_[i], symbols_);
      Tensor result = Use(graph_.results[i]);
      if (graph_.nodes[graph_.results[i]].As<primitive::Scatter>()) {
        if (result.data == output.data) continue;
        result = *result.Reshape(output.sizes);
      }
      Map(machine_, ScalarOp::kCast, {result}, output);
    }
    overwritten_.clear();
    return absl::OkStatus();
  }

 private:
  // What a scatter has replaced in the caller's memory.
  struct Overwritten {
    int axis;
    Tensor ids;
    Tensor rows;
    Tensor x;
  };

  Tensor ComputeScatter(const primitive::Scatter& op, absl::Span<const Tensor> in) {
    Tensor x = in[0];
    Sizes spread(x.rank(), 1);
    spread[op.axis] = in[1].count();
    const Tensor ids = *in[1].Reshape(spread), rows = Densify(machine_, in[2], x.dtype);
    if (op.home && x.count() > 0 && x.data == outputs_[op.home->output].data) {
      for (ir::NodeId id = 0; id < values_.size(); ++id) {
        const bool is_still_wanted = uses_left_[id] > 0 && values_[id].data == x.data;
        if (is_still_wanted) values_[id] = Densify(machine_, values_[id], values_[id].dtype);
      }
      Overwritten old{op.axis, ids, Tensor::Allocate(x.dtype, rows.sizes), x};
      Gather(machine_, op.axis, x, ids, old.rows);
      overwritten_.push_back(std::move(old));
    } else if (x.storage.use_count() > 2 || !x.IsDenseTemporary()) {  // `in` and `x` are two.
      x = Tensor::Allocate(x.dtype, x.sizes);
      Map(machine_, ScalarOp::kCast, {in[0]}, x);
    }
    Scatter(machine_, op.axis, ids, rows, x);
    return x;
  }

  // The last use takes the value away, so its memory goes as soon as that user is done.
  Tensor Use(ir::NodeId id) { return --uses_left_[id] > 0 ? values_[id] : std::move(values_[id]); }

  Tensor Compute(const ir::Node& node, absl::Span<const Tensor> in) {
    const Sizes sizes = EvaluateShape(node.shape, symbols_);
    const auto fresh = [&](auto fill) {
      Tensor out = Tensor::Allocate(node.dtype, sizes);
      fill(out);
      return out;
    };
    return Match(
        node.op,
        [&](const primitive::Input& op) {
          return Tensor::Borrow(graph_.inputs[op.index], inputs_[op.index], symbols_);
        },
        [&](const primitive::Constant& op) {
          return fresh([&](const Tensor& out) { StoreConstant(op, out); });
        },
        [&](const primitive::Iota&) {
          return fresh([](const Tensor& out) {
            std::iota(out.elements<int32_t>(), out.elements<int32_t>() + out.count(), 0);
          });
        },
        [&](const primitive::Table& op) {
          return fresh(
              [&](const Tensor& out) { std::ranges::copy(op.values, out.elements<float>()); });
        },
        [&](const primitive::Reshape&) {
          std::optional<Tensor> view = in[0].Reshape(sizes);
          return view ? *std::move(view) : *Densify(machine_, in[0], node.dtype).Reshape(sizes);
        },
        [&](const primitive::Transpose& op) { return in[0].Transpose(op.axes); },
        [&](const primitive::Slice& op) {
          return in[0].Slice(op.axis, op.start.Evaluate(symbols_), sizes[op.axis], op.step);
        },
        [&](const primitive::Stored&) { return in[0]; },
        [&](const primitive::SortResult& op) {
          const ir::Node& sort = graph_.nodes[node.operands[0]];
          const ir::Dim start = sort.As<primitive::GroupBy>()->Start(op.which);
          return *in[0]
                      .Slice(0, start.Evaluate(symbols_),
                             ElementCount(node.shape).Evaluate(symbols_))
                      .Reshape(sizes);
        },
        [&](const primitive::Map& op) {
          Tensor out = MapDestination(in, node.dtype, sizes);
          Map(machine_, op.op, in, out);
          return out;
        },
        [&](const primitive::Reduce& op) {
          return fresh([&](const Tensor& out) { Reduce(machine_, op.op, in[0], out); });
        },
        [&](const primitive::Scan&) {
          return fresh([&](const Tensor& out) { Scan(machine_, in[0], out); });
        },
        [&](const primitive::Concat& op) {
          return fresh([&](const Tensor& out) { Concat(op, in, out); });
        },
        [&](const primitive::Gather& op) {
          return fresh([&](const Tensor& out) { Gather(machine_, op.axis, in[0], in[1], out); });
        },
        [&](const primitive::Scatter& op) { return ComputeScatter(op, in); },
        [&](const primitive::Matmul&) {
          return fresh([&](const Tensor& out) { Matmul(machine_, node, in, out); });
        },
        [&](const primitive::Dequantize&) {
          return fresh([&](const Tensor& out) { Dequantize(machine_, node, in, out); });
        },
        [&](const primitive::TopK& op) {
          return fresh([&](const Tensor& out) { TopK(machine_, in[0], op.descending, out); });
        },
        [&](const primitive::CheckIds& op) {
          return fresh([&](const Tensor& out) {
            bad_id_ = CheckIds(machine_, op, in[0], op.limit.Evaluate(symbols_), out);
          });
        },
        [&](const primitive::GroupBy& op) {
          return fresh([&](const Tensor& out) { GroupBy(machine_, op, in[0], symbols_, out); });
        },
        [&](const primitive::Exchange&) { return Tensor::Allocate(node.dtype, sizes); });
  }

  void Concat(const primitive::Concat& op, absl::Span<const Tensor> parts, const Tensor& out) {
    for (size_t i = 0; i < parts.size(); ++i) {
      const auto& [start, step] = op.parts[i];
      Map(machine_, ScalarOp::kCast, {parts[i]},
          out.Slice(op.axis, start.Evaluate(symbols_), parts[i].sizes[op.axis], step));
    }
  }

  void StoreConstant(const primitive::Constant& constant, const Tensor& out) const {
    Match(
        constant.value, [&](double number) { *out.elements<float>() = static_cast<float>(number); },
        [&](const ir::Dim& dim) {
          const int64_t number = dim.Evaluate(symbols_);
          machine_.kernels().cast(DType::kI64, &number, out.dtype, out.data, 1);
        });
  }

  const ir::PrimitiveGraph& graph_;
  const absl::Span<const Buffer> inputs_;
  const absl::Span<const Buffer> outputs_;
  const absl::Span<const int64_t> symbols_;
  Machine& machine_;
  std::vector<Tensor> values_;
  std::vector<int> uses_left_;
  std::vector<int> uses_as_weights_;
  std::optional<ir::IdStatus> bad_id_;
  std::vector<Overwritten> overwritten_;
};

}  // namespace

absl::Status Evaluate(const ir::PrimitiveGraph& graph, absl::Span<const Buffer> inputs,
                      absl::Span<const Buffer> outputs, absl::Span<const int64_t> symbols,
                      TaskPool& pool, const EvaluateOptions& options) try {
  Machine machine(pool, options);
  return Evaluator(graph, inputs, outputs, symbols, machine).Run(options);
} catch (const std::bad_alloc&) {
  return absl::ResourceExhaustedError(
      "out of memory: the Eigen fallback keeps each intermediate result whole; pass fewer rows in "
      "one call, or use a target that compiles");
}

}  // namespace tilejit::eigen
