#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "backends/eigen/decode_plan.h"
#include "ir/formats/weight_format.h"
#include "ir/math/scalar_op.h"
#include "ir/types/dtype.h"

namespace tilejit::eigen {

// out += x * transpose(w). Strides are in elements, and each matrix has one contiguous axis.
struct BlockMatmul {
  const void* x;  // [rows, depth]
  const void* w;  // [columns, depth], or [depth, columns] if w_transposed.
  void* out;      // [rows, columns]
  int64_t rows, columns, depth;
  int64_t x_stride, w_stride, out_stride;
  bool w_transposed;
};

// Whole units from a row of quantized weights.
struct QuantizedRun {
  static constexpr int kMostValues = 2048;

  const DecodePlan* plan;
  const uint8_t* bytes;
  int64_t count;  // Of values.
  // If they are separate: one for each kLeastScaleGroup values.
  const float* scales;
  const float* zeros;
};

// Where Eigen has a function, it stands in for an instruction, and is a second opinion on ours.
inline bool HasOwnLoop(ir::ScalarOp op) {
  using enum ir::ScalarOp;
  return op < ir::kFirstFunction || op == kRound || op == kExp || op == kLog || op == kTanh ||
         op == kErf;
}

// The inner loops, as built for one instruction set. But for `copy`, they take runs of `count`
// contiguous, aligned elements, and `out` may be the same run as an operand of its size.
struct Kernels {
  // Strides are in bytes.
  void (*copy)(int element_bytes, const std::byte* in, int64_t in_stride, std::byte* out,
               int64_t out_stride, int64_t count);
  void (*cast)(ir::DType from, const void* in, ir::DType to, void* out, int64_t count);
  // Any op that HasOwnLoop, but kCast. `dtype` is that of the last operand.
  void (*map)(ir::ScalarOp op, ir::DType dtype, const void* const* in, void* out, int64_t count);
  // Folds the run into the one element at `total`.
  void (*reduce)(ir::ScalarOp op, ir::DType dtype, const void* in, void* total, int64_t count);
  // `dtype` is that of x and w: f32; or i16 or i32, which give i32 and need w untransposed. With
  // `row_by_row`, a row's bits do not depend on the other rows. Returns false if memory ran out.
  bool (*multiply)(ir::DType dtype, const BlockMatmul& block, bool row_by_row);
  void (*dequantize)(const QuantizedRun& run, float* out);
  // Replaces each group of values by its codes times their scale.
  void (*quantize_groups)(const float* in, float* out, int64_t count, int group);
};

}  // namespace tilejit::eigen

// Each is the only symbol that its build of kernels/ shows: see CMakeLists.txt.
extern "C" const tilejit::eigen::Kernels kTilejitBaselineKernels;
extern "C" const tilejit::eigen::Kernels kTilejitAvx2Kernels;
