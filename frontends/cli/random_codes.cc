#include "frontends/cli/random_codes.h"

#include <algorithm>
#include <cmath>

#include "frontends/cli/elements.h"

namespace tilejit::cli {

using Code = ir::WeightFormat::Code;
using Scale = ir::WeightFormat::Scale;

double CodeDeviation(const ir::WeightFormat& format) {
  switch (format.code) {
    case Code::kInt8:
      return 73.9;
    case Code::kUint4:
      return 4.6;
    case Code::kE2M1:
      return 2.9;
    case Code::kE4M3:
      break;
  }
  return 100;
}

void DrawBlock(const ir::WeightFormat& format, double deviation, std::mt19937_64& bits,
               char* block) {
  std::generate_n(block, ir::ByteSize(format.dtype), [&] { return static_cast<char>(bits()); });
  if (format.code == Code::kE4M3 && (*block & 0x7F) == 0x7F) *block = 0;
  const double scale = deviation / CodeDeviation(format);
  switch (format.scale) {
    case Scale::kSeparate:
      break;
    case Scale::kF16:
      // Codes are not centred on 0, so scales take either sign.
      StoreElement(bits() % 2 ? scale : -scale, ir::DType::kF16, block);
      break;
    case Scale::kE8M0:
      *block = NearestE8M0(scale);
      break;
    case Scale::kSixBit:
      // The offsets take away the mean code. With random multipliers, values spread 59 units.
      StoreElement(scale / 59, ir::DType::kF16, block);
      StoreElement(scale / 59 * 7.5, ir::DType::kF16, block + 2);
      break;
  }
}

char NearestE8M0(double scale) {
  return static_cast<char>(std::clamp<int64_t>(std::lround(std::log2(scale)) + 127, 0, 254));
}

}  // namespace tilejit::cli
