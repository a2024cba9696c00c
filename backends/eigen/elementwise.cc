#include "backends/eigen/elementwise.h"

#include <algorithm>
#include <atomic>
#include <new>
#include <utility>

#include "absl/container/inlined_vector.h"

#include "backends/eigen/programs.h"
#include "ir/types/dim.h"

namespace tilejit::eigen {
namespace {

using ir::DType;
using ir::ScalarOp;

// Rows are worked on in pieces of this many elements, which stay in the first-level cache.
constexpr int64_t kPiece = 1024;
constexpr int64_t kPieceBytes = kPiece * sizeof(int64_t);
constexpr int kMaxOperands = 3;
constexpr int64_t kOperandBytes = (kMaxOperands + 1) * kPieceBytes;
// Rows up to this wide are reduced a column at a time, so in order and with vectors across rows.
constexpr int64_t kNarrowRow = 16;

void StoreIdentity(const Kernels& kernels, ScalarOp op, DType dtype, std::byte* to) {
  if (dtype == DType::kF32) {
    *reinterpret_cast<float*>(to) = ir::FloatIdentity(op);
  } else {
    const int64_t identity = ir::IntegerIdentity(op, dtype);
    kernels.cast(DType::kI64, &identity, dtype, to, 1);
  }
}

void ReduceByColumns(Machine& machine, ScalarOp op, const Tensor& in, const Tensor& out) {
  const auto column = [&](int64_t index) { return in.Slice(in.rank() - 1, index, 1); };
  Map(machine, ScalarOp::kCast, {column(0)}, out);
  for (int64_t index = 1; index < in.width(); ++index) Map(machine, op, {out, column(index)}, out);
}

}  // namespace

void Map(Machine& machine, ScalarOp op, absl::Span<const Tensor> operands, const Tensor& out) {
  if (out.count() == 0) return;
  absl::InlinedVector<Tensor, kMaxOperands + 1> views;
  for (const Tensor& operand : operands) views.push_back(operand.Broadcast(out.sizes));
  views.push_back(out);
  MergeAxes(absl::MakeSpan(views));

  const Kernels& kernels = machine.kernels();
  const Tensor& merged = views.back();
  const int64_t row_pieces = ir::CeilDiv(merged.width(), kPiece);
  std::atomic<bool> out_of_memory = false;
  const auto map_piece = [&](int64_t piece, std::byte* scratch) {
    const auto piece_of = [&](const Tensor& tensor) {
      return Line::OfRow(tensor, piece / row_pieces, piece % row_pieces * kPiece, kPiece);
    };
    const void* in[kMaxOperands];
    for (int i = 0; i < operands.size(); ++i) {
      in[i] = machine.Read(piece_of(views[i]), scratch + (i + 1) * kPieceBytes);
    }
    const Line line = piece_of(merged);
    std::byte* const in_place = line.InPlace();
    std::byte* const results = in_place ? in_place : scratch;
    if (op == ScalarOp::kCast) {
      kernels.cast(operands[0].dtype, in[0], out.dtype, results, line.count);
    } else if (HasOwnLoop(op)) {
      kernels.map(op, operands.back().dtype, in, results, line.count);
    } else if (!RunFunction(kernels, op, in, results, line.count, scratch + kOperandBytes)) {
      out_of_memory = true;
    }
    if (in_place) return;
    const int size = out.element_bytes();
    kernels.copy(size, results, size, out.At(line.first), line.step.bytes, line.count);
  };
  machine.ForEach(merged.rows() * row_pieces, std::min(merged.width(), kPiece),
                  kOperandBytes + (HasOwnLoop(op) ? 0 : kPiece * ScratchPerElement(op)), map_piece);
  if (out_of_memory) throw std::bad_alloc();
}

Tensor Densify(Machine& machine, const Tensor& tensor, DType dtype) {
  if (tensor.dtype == dtype && tensor.IsDenseTemporary()) return tensor;
  Tensor dense = Tensor::Allocate(dtype, tensor.sizes);
  Map(machine, ScalarOp::kCast, {tensor}, dense);
  return dense;
}

void Reduce(Machine& machine, ScalarOp op, const Tensor& in, const Tensor& out) {
  if (in.width() > 0 && in.width() <= kNarrowRow) return ReduceByColumns(machine, op, in, out);
  const bool is_long_sum = op == ScalarOp::kAdd && in.dtype == DType::kF32 && in.width() > kPiece;
  machine.ForEach(in.rows(), in.width(), kPieceBytes, [&](int64_t row, std::byte* scratch) {
    std::byte* const total = out.At(out.RowStart(row));
    StoreIdentity(machine.kernels(), op, in.dtype, total);
    // An f32 total would drift over many pieces, so their sums are added in f64.
    double sum = -0.0;
    for (int64_t column = 0; column < in.width(); column += kPiece) {
      const Line line = Line::OfRow(in, row, column, kPiece);
      machine.kernels().reduce(op, in.dtype, machine.Read(line, scratch), total, line.count);
      if (is_long_sum)
        sum += std::exchange(*reinterpret_cast<float*>(total), ir::FloatIdentity(op));
    }
    if (is_long_sum) *reinterpret_cast<float*>(total) = static_cast<float>(sum);
  });
}

void Scan(Machine& machine, const Tensor& in, const Tensor& out) {
  if (out.count() == 0) return;
  Map(machine, ir::ScalarOp::kCast, {in}, out);
  const auto sum_rows = [&]<typename T>(T* data, auto zero) {
    machine.ForEach(out.rows(), out.width(), 0, [&](int64_t row, std::byte* /*scratch*/) {
      auto sum = zero;
      for (T& x : absl::MakeSpan(data + row * out.width(), out.width())) x = sum += x;
    });
  };
  // Unsigned integers wrap.
  if (out.dtype == ir::DType::kF32) sum_rows(out.elements<float>(), 0.0);
  if (out.dtype == ir::DType::kI32) sum_rows(out.elements<uint32_t>(), uint32_t{0});
  if (out.dtype == ir::DType::kI64) sum_rows(out.elements<uint64_t>(), uint64_t{0});
}

}  // namespace tilejit::eigen
