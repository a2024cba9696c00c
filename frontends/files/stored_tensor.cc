#include "frontends/files/stored_tensor.h"

#include <bit>
#include <cstring>
#include <numeric>

#include "ir/support/status.h"
#include "ir/types/dim.h"

namespace tilejit::files {

static_assert(std::endian::native == std::endian::little, "kernels read mapped files in place");

int64_t ElementCount(const engine::Extents& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, ir::SaturatingMultiply);
}

int64_t ByteCount(ir::DType dtype, const engine::Extents& shape) {
  const int64_t count = ElementCount(shape);
  if (count == ir::kOverflow) return count;
  return ir::SaturatingMultiply(ir::CeilDiv(count, ir::BlockValues(dtype)), ir::ByteSize(dtype));
}

std::string Describe(ir::DType dtype, const engine::Extents& shape) {
  return absl::StrCat(ir::Name(dtype), engine::ToString(shape));
}

absl::Status CheckFileSize(int64_t actual, int64_t described) {
  if (actual == described) return absl::OkStatus();
  if (described == ir::kOverflow) return BadInput("its header describes more than 2^63 bytes");
  return BadInput("it is ", actual < described ? "truncated" : "too long", ": it has ", actual,
                  " bytes, but its header calls for ", described, "; download or save it again");
}

uint64_t LittleEndian(absl::string_view bytes) {
  uint64_t value = 0;
  std::memcpy(&value, bytes.data(), bytes.size());
  return value;
}

}  // namespace tilejit::files
