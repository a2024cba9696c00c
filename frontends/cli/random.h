#pragma once

#include <cstdint>
#include <optional>
#include <random>

#include "absl/strings/string_view.h"

#include "frontends/cli/distributions.h"
#include "frontends/cli/random_blocks.h"
#include "ir/types/dtype.h"

namespace tilejit::cli {

// One tensor's random values. They depend on the seed and the tensor's name alone, so giving
// another tensor from a file does not change them.
class RandomSource {
 public:
  RandomSource(uint64_t seed, absl::string_view name, Distribution distribution);

  // Each call draws new values.
  void Fill(ir::DType dtype, int64_t count, char* data);

 private:
  void DrawElement(ir::DType dtype, char* to);

  std::mt19937_64 bits_;
  std::optional<BlockSource> blocks_;  // While a weight format is being filled.
  Distribution distribution_;
};

}  // namespace tilejit::cli
