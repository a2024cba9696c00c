#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/eigen/kernels.h"
#include "ir/math/scalar_op.h"
#include "ir/types/dtype.h"

// The members of Kernels, and what they share. This folder is compiled once per instruction set,
// with signed integers that wrap.
namespace tilejit::eigen::loops {

void Copy(int element_bytes, const std::byte* in, int64_t in_stride, std::byte* out,
          int64_t out_stride, int64_t count);
void Cast(ir::DType from, const void* in, ir::DType to, void* out, int64_t count);
void Map(ir::ScalarOp op, ir::DType dtype, const void* const* in, void* out, int64_t count);
void Reduce(ir::ScalarOp op, ir::DType dtype, const void* in, void* total, int64_t count);
bool Multiply(ir::DType dtype, const BlockMatmul& block, bool row_by_row);
void Dequantize(const QuantizedRun& run, float* out);
void QuantizeGroups(const float* in, float* out, int64_t count, int group);

void Exp(const float* in, float* out, int64_t count);
void Log(const float* in, float* out, int64_t count);
void Tanh(const float* in, float* out, int64_t count);
void Erf(const float* in, float* out, int64_t count);

// out[i] = function(in[i]...), as a vector loop.
template <typename Out, typename Function, typename... In>
void Transform(void* out, int64_t count, Function function, const In*... in) {
  Out* const results = static_cast<Out*>(out);
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) results[i] = function(in[i]...);
}

// Calls `use` with a value of the unsigned type of that size.
template <typename Use>
void WithBits(int bytes, Use use) {
  if (bytes == 1) return use(uint8_t{});
  if (bytes == 2) return use(uint16_t{});
  if (bytes == 4) return use(uint32_t{});
  use(uint64_t{});
}

}  // namespace tilejit::eigen::loops
