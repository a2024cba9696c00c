#include "backends/eigen/matmul.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <new>
#include <optional>
#include <tuple>
#include <vector>

#include "backends/eigen/elementwise.h"
#include "backends/eigen/quantized_weights.h"
#include "ir/types/dim.h"

namespace tilejit::eigen {
namespace {

using ir::DType;

// The part of the weights that is widened at once.
struct PanelShape {
  int64_t columns;
  int64_t depth;
};

// Eigen's matrix matmul packs its operands, which pays from this many rows on. Fewer rows each
// take a matrix-vector tasks. That waits for memory, so its panels follow the weights in long
// runs.
constexpr int64_t kManyRows = 12;
constexpr int64_t kLongRun = QuantizedWeights::kLongestRun;
constexpr PanelShape kPackedPanel{192, 256};
constexpr PanelShape kStreamedPanel{8, kLongRun};
constexpr PanelShape kStreamedTransposedPanel{kLongRun, 8};
constexpr int64_t kTaskRows = 512;
constexpr int64_t kPanelBytes = kPackedPanel.columns * kPackedPanel.depth * sizeof(float);
// The largest panel, and one line of it before it is widened.
constexpr int64_t kScratchBytes = kPanelBytes + kLongRun * sizeof(int64_t);

// An f32 sum drifts as it outgrows its terms, so the sums of this many terms are added in f64.
constexpr int64_t kF32SumDepth = 4096;
static_assert(kF32SumDepth % kLongRun == 0 && kF32SumDepth % kPackedPanel.depth == 0);

// A block of the result. How the result is cut does not depend on the pool, so no bit does.
struct Task {
  int64_t group;
  int64_t first_row, rows;
  int64_t first_column, columns;
  bool row_by_row;
  PanelShape panel;
};

// The type that both operands are widened to.
DType OperandType(DType x, DType w) {
  if (ir::IsFloat(x)) return DType::kF32;
  return ir::Promote(DType::kI16, ir::Promote(x, w));
}

bool IsShorter(Offset a, Offset b) {
  return std::tie(a.slices, a.bytes) < std::tie(b.slices, b.bytes);
}

// Both count in row-major order over the leading axes.
int64_t MatrixOfBatch(const Tensor& w, const Tensor& out, int64_t batch) {
  int64_t matrix = 0, matrices = 1;
  for (int back = 3; back <= w.rank(); ++back) {
    const int64_t batches = out.sizes[out.rank() - back], own = w.sizes[w.rank() - back];
    matrix += batch % batches / (batches / own) * matrices;
    matrices *= own;
    batch /= batches;
  }
  return matrix;
}

class MatmulTasks {
 public:
  MatmulTasks(Machine& machine, const Tensor& x, const Tensor& w, const QuantizedWeights* quantized,
              ir::Packing packing, const Tensor& out)
      : machine_(machine),
        x_(Densify(machine, x, OperandType(x.dtype, w.dtype))),
        w_(w),
        quantized_(quantized),
        packing_(packing),
        panel_order_(packing ? std::optional(ir::PanelOrder(packing, w.dtype)) : std::nullopt),
        out_(out),
        column_step_(w.steps[w.rank() - 2]),
        depth_step_(w.steps.back()),
        transposed_(!quantized && !packing && x_.dtype == DType::kF32 &&
                    IsShorter(column_step_, depth_step_)) {}

  // Rows [begin, end) meet that matrix of the weights.
  void AddGroup(int64_t group, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row += kTaskRows) {
      const int64_t rows = std::min(kTaskRows, end - row);
      const bool row_by_row =
          rows < kManyRows || machine_.batch_invariant() || x_.dtype != DType::kF32;
      const PanelShape streamed = transposed_ ? kStreamedTransposedPanel : kStreamedPanel;
      const PanelShape panel = row_by_row ? streamed : kPackedPanel;
      const int64_t task_columns = std::max(panel.columns, kPackedPanel.columns);
      for (int64_t column = 0; column < out_.width(); column += task_columns) {
        const int64_t columns = std::min(task_columns, out_.width() - column);
        tasks_.push_back({group, row, rows, column, columns, row_by_row, panel});
      }
    }
  }

  void Run() {
    std::atomic<bool> out_of_memory = false;
    const auto run_task = [&](int64_t task, std::byte* scratch) {
      if (!RunTask(tasks_[task], scratch)) out_of_memory = true;
    };
    const int64_t task_weights = std::min(out_.width(), kPackedPanel.columns) * x_.width();
    int64_t totals = 0;
    for (const Task& task : tasks_) {
      if (IsDeep())
        totals = std::max(totals, task.rows * std::min(task.panel.columns, task.columns));
    }
    machine_.ForEach(tasks_.size(), task_weights, kScratchBytes + totals * sizeof(double),
                     run_task);
    if (out_of_memory) throw std::bad_alloc();
  }

 private:
  std::byte* Element(const Tensor& matrix, int64_t row, int64_t column) const {
    return matrix.At(matrix.origin + matrix.unit() * (row * matrix.width() + column));
  }

  bool IsDeep() const { return x_.dtype == DType::kF32 && x_.width() > kF32SumDepth; }

  // Called after each panel, whose terms end at `end`. Moves the block's f32 sums to `totals` at
  // every kF32SumDepth terms, and back after the last.
  void CarrySums(const BlockMatmul& block, int64_t end, double* totals) const {
    const bool first = end == kF32SumDepth, last = end == x_.width();
    if (end % kF32SumDepth != 0 && !last) return;
    for (int64_t row = 0; row < block.rows; ++row, totals += block.columns) {
      float* const sums = static_cast<float*>(block.out) + row * block.out_stride;
      for (int64_t i = 0; i < block.columns; ++i) {
        totals[i] = first ? sums[i] : totals[i] + sums[i];
        sums[i] = last ? static_cast<float>(totals[i]) : 0;
      }
    }
  }

  bool RunTask(const Task& task, std::byte* scratch) const {
    for (int64_t row = task.first_row; row < task.first_row + task.rows; ++row) {
      std::memset(Element(out_, row, task.first_column), 0, task.columns * out_.element_bytes());
    }
    const int64_t end = task.first_column + task.columns;
    for (int64_t column = task.first_column; column < end; column += task.panel.columns) {
      for (int64_t k = 0; k < x_.width(); k += task.panel.depth) {
        BlockMatmul block{.x = Element(x_, task.first_row, k),
                          .out = Element(out_, task.first_row, column),
                          .rows = task.rows,
                          .columns = std::min(task.panel.columns, end - column),
                          .depth = std::min(task.panel.depth, x_.width() - k),
                          .x_stride = x_.width(),
                          .out_stride = out_.width(),
                          .w_transposed = transposed_};
        const Offset matrix = w_.RowStart(task.group * out_.width());
        if (quantized_) {
          DecodePanel(task.group, column, k, reinterpret_cast<float*>(scratch), block);
        } else if (packing_) {
          UnpackPanel(w_.At(matrix), column, k, scratch, block);
        } else {
          LoadPanel(matrix + column_step_ * column + depth_step_ * k, scratch, block);
        }
        if (!machine_.kernels().multiply(x_.dtype, block, task.row_by_row)) return false;
        if (IsDeep()) {
          CarrySums(block, k + block.depth, reinterpret_cast<double*>(scratch + kScratchBytes));
        }
      }
    }
    return true;
  }

  // Points the block at the panel that begins at `corner`: in place, or else widened in `scratch`.
  void LoadPanel(Offset corner, std::byte* scratch, BlockMatmul& block) const {
    const int64_t lines = transposed_ ? block.depth : block.columns;
    const Offset across = transposed_ ? depth_step_ : column_step_;
    Line line{w_, corner, transposed_ ? column_step_ : depth_step_,
              transposed_ ? block.columns : block.depth};
    if (w_.dtype == x_.dtype && across.slices == 0 && across.bytes > 0 && line.InPlace()) {
      block.w = line.InPlace();
      block.w_stride = across.bytes / w_.element_bytes();
      return;
    }
    for (int64_t i = 0; i < lines; ++i, line.first = line.first + across) {
      machine_.kernels().cast(w_.dtype, machine_.Read(line, scratch + kPanelBytes), x_.dtype,
                              scratch + i * line.count * x_.element_bytes(), line.count);
    }
    block.w = scratch;
    block.w_stride = line.count;
  }

  void UnpackPanel(const std::byte* matrix, int64_t column, int64_t k, std::byte* scratch,
                   BlockMatmul& block) const {
    const int bytes = w_.element_bytes();
    std::byte* const line = scratch + kPanelBytes;
    for (int64_t i = 0; i < block.columns; ++i) {
      const int64_t within = (column + i) % packing_.rows;
      const std::byte* const panel = matrix + (column + i - within) * w_.width() * bytes;
      panel_order_->ForEachRun(within, k * bytes, (k + block.depth) * bytes,
                               [&](int64_t in_panel, int64_t in_row, size_t size) {
                                 std::memcpy(line + in_row - k * bytes, panel + in_panel, size);
                               });
      machine_.kernels().cast(w_.dtype, line, x_.dtype,
                              scratch + i * block.depth * x_.element_bytes(), block.depth);
    }
    block.w = scratch;
    block.w_stride = block.depth;
  }

  void DecodePanel(int64_t group, int64_t column, int64_t k, float* panel,
                   BlockMatmul& block) const {
    for (int64_t i = 0; i < block.columns; ++i) {
      quantized_->Decode(machine_, group, column + i, k, block.depth, panel + i * block.depth);
    }
    block.w = panel;
    block.w_stride = block.depth;
  }

  Machine& machine_;
  const Tensor x_;
  const Tensor& w_;
  const QuantizedWeights* const quantized_;  // Null unless `w_` is the bytes of a quantized type.
  const ir::Packing packing_;
  const std::optional<ir::PanelOrder> panel_order_;
  const Tensor& out_;
  const Offset column_step_;
  const Offset depth_step_;
  const bool transposed_;  // Whether panels are read along the columns.
  std::vector<Task> tasks_;
};

}  // namespace

void Matmul(Machine& machine, const ir::Node& node, absl::Span<const Tensor> operands,
            const Tensor& out) {
  if (out.count() == 0) return;
  const ir::primitive::Matmul& op = *node.As<ir::primitive::Matmul>();
  const Tensor& w = operands[1];
  Tensor x = operands[0];
  std::optional<QuantizedWeights> quantized;
  if (op.quantization) quantized.emplace(node, operands);
  if (op.left == ir::primitive::Matmul::Left::kQuantized)
    x = QuantizeGroups(machine, x, op.quantization->x_block);
  Sizes left = out.sizes;
  left.back() = x.width();
  MatmulTasks tasks(machine, x.sizes == left ? x : x.Broadcast(left), w,
                    quantized ? &*quantized : nullptr, op.packing, out);
  if (w.rows() == out.width() && !ir::MatmulOperands(node).offsets) {
    tasks.AddGroup(0, 0, out.rows());
  } else if (!ir::MatmulOperands(node).offsets) {
    const int64_t rows = out.sizes[out.rank() - 2];
    for (int64_t batch = 0; batch * rows < out.rows(); ++batch) {
      tasks.AddGroup(MatrixOfBatch(w, out, batch), batch * rows, (batch + 1) * rows);
    }
  } else {
    const Tensor dense_offsets = Densify(machine, operands[2], DType::kI32);
    const int32_t* const begins = dense_offsets.elements<int32_t>();
    const int64_t groups = w.sizes[0];
    for (int64_t group = 0; group < groups; ++group) {
      tasks.AddGroup(group, begins[group], begins[group + 1]);
    }
    // Unspecified, but later nodes do compute on them.
    const int64_t spare_rows = out.rows() - begins[groups];
    std::memset(out.At(out.RowStart(begins[groups])), 0,
                spare_rows * out.width() * out.element_bytes());
  }
  tasks.Run();
}

}  // namespace tilejit::eigen
