// Short runs with fixed seeds, which need neither Clang nor sanitizers.

#include <random>

#include "absl/strings/escaping.h"
#include "gtest/gtest.h"

#include "tests/fuzz/readers.h"
#include "tests/support/status_matchers.h"

namespace tilejit::fuzz {
namespace {

std::string Damaged(std::string bytes, std::mt19937& random) {
  const size_t at = random() % bytes.size();
  const std::string other = bytes.substr(random() % bytes.size(), random() % 8);
  switch (random() % 5) {
    case 0:
      return bytes.substr(0, at);
    case 1:
      return bytes.replace(at, random() % 4, other);
    case 2:
      return bytes.replace(at, 1, 1, static_cast<char>(random()));
    case 3:
      return bytes.replace(at, 1, other.substr(0, 1));
    default:
      const size_t digit = std::min(bytes.find_first_of("0123456789", at), bytes.size());
      constexpr const char* kNumbers[] = {"0", "1", "7", "4294967296", "9223372036854775807"};
      return bytes.replace(digit, 1, kNumbers[random() % std::size(kNumbers)]);
  }
}

class Fuzz : public testing::TestWithParam<Reader> {};

TEST_P(Fuzz, DamagedInputIsReadRightOrRejected) {
  constexpr int64_t kBytesInAll = 6'000'000;
  const std::vector<std::string> seeds = GetParam().seeds();
  for (const std::string& seed : seeds) {
    ASSERT_OK_AND_ASSIGN(const bool accepted, GetParam().read(seed));
    EXPECT_TRUE(accepted) << absl::CEscape(seed);
  }
  std::mt19937 random(1);
  int counts[2] = {};
  for (int64_t done = 0; done < kBytesInAll;) {
    const std::string bytes = Damaged(seeds[random() % seeds.size()], random);
    const absl::StatusOr<bool> accepted = GetParam().read(bytes);
    ASSERT_OK(accepted) << absl::CEscape(bytes);
    ++counts[*accepted];
    done += std::ssize(bytes) + 100;
  }
  EXPECT_GT(counts[false], 10);
  EXPECT_GT(counts[true], 10);
}

INSTANTIATE_TEST_SUITE_P(Readers, Fuzz, testing::ValuesIn(AllReaders()),
                         [](const auto& info) { return info.param.name; });

}  // namespace
}  // namespace tilejit::fuzz
