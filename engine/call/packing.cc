#include "engine/call/packing.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "engine/call/layout.h"
#include "ir/graph/packed_weights.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

ir::Packing ChoosePacking(const Backend& backend, const ir::PrimitiveGraph& graph, int input) {
  const absl::StatusOr<std::vector<ir::NodeId>> matmuls = ir::MatmulsOnWeight(graph, input);
  if (!matmuls.ok() || matmuls->empty()) return {};
  const auto wanted_by = [&](ir::NodeId matmul) {
    return backend.PackingFor(graph.nodes[graph.nodes[matmul].operands[0]].dtype,
                              WeightType(graph, graph.nodes[matmul]));
  };
  const ir::Packing packing = wanted_by(matmuls->front());
  const bool agreed =
      std::ranges::all_of(*matmuls, [&](ir::NodeId id) { return wanted_by(id) == packing; });
  const ir::Dim& rows = graph.inputs[input].shape.end()[-2];
  return packing && agreed && rows.DivideExactly(packing.rows) &&
                 ir::CheckPacking(graph, input, packing).ok()
             ? packing
             : ir::Packing();
}

absl::StatusOr<TensorLayout> DenseHostLayout(absl::string_view name, const Tensor& tensor) {
  TJ_ASSIGN_OR_RETURN(const TensorLayout layout, LayoutOf(name, tensor));
  if (tensor.device.kind != Device::kHost) {
    return Refused("'", name, "' is on a device; pack on the host, and copy the result there");
  }
  if (tensor.shape.size() < 2 || layout.storage.strided_axes != 0) {
    return BadInput("'", name, "' must be dense matrices");
  }
  const auto* slices = static_cast<const void* const*>(tensor.data);
  if (layout.bytes > 0 &&
      (tensor.data == nullptr ||
       (tensor.sliced && std::count(slices, slices + tensor.shape[0], nullptr))))
    return BadInput("'", name, "' has null data; point it at its memory");
  return layout;
}

// The tensor's elements as `parts` stretches of `bytes` each: its slices, or parts of its block.
std::vector<std::byte*> Stretches(const Tensor& tensor, int64_t parts, int64_t bytes) {
  std::vector<std::byte*> starts;
  void* data = const_cast<void*>(tensor.data);
  for (int64_t i = 0; i < parts; ++i) {
    starts.push_back(tensor.sliced ? static_cast<std::byte**>(data)[i]
                                   : static_cast<std::byte*>(data) + i * bytes);
  }
  return starts;
}

// A stretch may be its own destination, and may meet no other that is written.
bool AreApart(const std::vector<std::byte*>& sources, const std::vector<std::byte*>& targets,
              int64_t bytes) {
  std::vector<std::pair<uintptr_t, bool>> starts;  // And whether it is written.
  for (size_t i = 0; i < sources.size(); ++i) {
    starts.emplace_back(reinterpret_cast<uintptr_t>(targets[i]), true);
    if (sources[i] != targets[i])
      starts.emplace_back(reinterpret_cast<uintptr_t>(sources[i]), false);
  }
  std::ranges::sort(starts);
  return std::ranges::adjacent_find(starts, [&](const auto& a, const auto& b) {
           return b.first - a.first < bytes && (a.second || b.second);
         }) == starts.end();
}

// Calls `copy(packed, plain, bytes)` with the offsets of each run of bytes in some whole panels.
template <typename Copy>
void ForEachRun(const Tensor& tensor, int64_t rows, int64_t row_bytes, Copy copy) {
  if (!tensor.packing) return copy(0, 0, rows * row_bytes);
  const ir::PanelOrder order(tensor.packing, tensor.dtype);
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t within = row % tensor.packing.rows, panel = (row - within) * row_bytes;
    order.ForEachRun(within, 0, row_bytes, [&](int64_t in_panel, int64_t in_row, size_t bytes) {
      copy(panel + in_panel, row * row_bytes + in_row, bytes);
    });
  }
}

}  // namespace

std::vector<ir::Packing> ChoosePackings(const Backend& backend, const ir::Graph& graph,
                                        const ir::PrimitiveGraph& primitives) {
  std::vector<ir::Packing> packings(graph.inputs().size());
  for (int input = 0; input < std::ssize(packings); ++input) {
    if (graph.inputs()[input].is_weight && primitives.inputs[input].shape.size() >= 2) {
      packings[input] = ChoosePacking(backend, primitives, input);
    }
  }
  return packings;
}

absl::Status Repack(const Tensor& from, const Tensor& to) {
  if (from.dtype != to.dtype || from.shape != to.shape) {
    return BadInput("'from' is ", Name(from.dtype), ToString(from.shape), " but 'to' is ",
                    Name(to.dtype), ToString(to.shape), "; packing keeps the type and the shape");
  }
  TJ_ASSIGN_OR_RETURN(const TensorLayout source, DenseHostLayout("from", from));
  TJ_ASSIGN_OR_RETURN(const TensorLayout target, DenseHostLayout("to", to));
  if (source.bytes == 0) return absl::OkStatus();
  const int64_t parts = from.sliced || to.sliced ? from.shape[0] : 1;
  const int64_t part_bytes = std::min(source.bytes, target.bytes);
  const std::vector<std::byte*> sources = Stretches(from, parts, part_bytes);
  const std::vector<std::byte*> targets = Stretches(to, parts, part_bytes);
  if (!AreApart(sources, targets, part_bytes)) {
    return BadInput("'from' and 'to' partly overlap; give them the same data, or separate memory");
  }

  // So many rows take the same bytes under both packings.
  const int64_t rows =
      std::lcm(std::max<int64_t>(from.packing.rows, 1), std::max<int64_t>(to.packing.rows, 1));
  const int64_t row_bytes = source.sizes[source.rank - 1] * source.element_bytes;
  if (part_bytes % (rows * row_bytes) != 0) {
    return BadInput("a table of single rows cannot be packed; copy them into one block first");
  }
  std::vector<std::byte> plain(rows * row_bytes);
  for (int64_t part = 0; part < parts; ++part) {
    for (int64_t at = 0; at < part_bytes; at += std::ssize(plain)) {
      ForEachRun(from, rows, row_bytes, [&](int64_t packed, int64_t place, size_t bytes) {
        std::memcpy(&plain[place], sources[part] + at + packed, bytes);
      });
      ForEachRun(to, rows, row_bytes, [&](int64_t packed, int64_t place, size_t bytes) {
        std::memcpy(targets[part] + at + packed, &plain[place], bytes);
      });
    }
  }
  return absl::OkStatus();
}

}  // namespace tilejit::engine
