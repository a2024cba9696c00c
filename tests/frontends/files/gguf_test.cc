#include "frontends/files/gguf.h"

#include <string>
#include <utility>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

#include "tests/frontends/sample_files.h"
#include "tests/support/status_matchers.h"

namespace tilejit::files {
namespace {

using test::Gguf;
using test::GgufKey;
using test::GgufString;

std::string U32(uint32_t number) { return test::Bytes<uint32_t>({number}); }
std::string U64(uint64_t number) { return test::Bytes<uint64_t>({number}); }

std::string ModelFile() {
  const std::string words = U32(8) + U64(2) + GgufString("a") + GgufString("bc");
  const std::string nested = U32(9) + U64(1) + U32(2) + U64(3) + "123456";
  return Gguf({{"experts", 2, {32, 1, 2}, std::string(36, 'q')},
               {"head", 15, {256}, std::string(292, 'k')},
               {"norm", 0, {2}, test::Floats({1, 2})}},
              {GgufKey("general.name", 8, GgufString("tiny")), GgufKey("tokens", 9, words),
               GgufKey("nested", 9, nested), GgufKey("flag", 7, "\1"),
               GgufKey("general.alignment", 4, U32(64))},
              64);
}

TEST(Gguf, PointsIntoTheFileAndPutsUpWithUnusedTypes) {
  const std::string bytes = ModelFile();
  ASSERT_OK_AND_ASSIGN(const StoredTensors tensors, ReadGguf({"a", bytes}));
  ASSERT_EQ(tensors.size(), 3);
  EXPECT_EQ(*tensors.at("experts").dtype, ir::DType::kQ4_0);
  EXPECT_THAT(tensors.at("experts").shape, testing::ElementsAre(2, 1, 32));
  EXPECT_EQ(tensors.at("experts").data - bytes.data(), bytes.find("qqqq"));
  EXPECT_EQ(std::string(tensors.at("norm").data, 8), test::Floats({1, 2}));
  EXPECT_THAT(tensors.at("head").dtype, IsBadInput("it holds Q8_K"));
  EXPECT_OK(ReadGguf({"a", Gguf({}).substr(0, 24)})) << "a first part may hold only metadata";
}

TEST(Gguf, NamesTheCause) {
  const test::GgufSample floats = {"w", 0, {8}, std::string(32, 'w')};
  const std::string good = Gguf({floats});
  const auto with = [](std::string bytes, size_t at, const std::string& patch) {
    return bytes.replace(at, patch.size(), patch);
  };
  constexpr size_t kRankAt = 24 + 9, kOffsetAt = kRankAt + 16, kListedBytes = 33;
  std::string deep;
  for (int i = 0; i < 100'000; ++i) deep += U32(9) + U64(1);
  const std::pair<std::string, std::string> cases[] = {
      {"GGUF", "a: its GGUF header is truncated or damaged at byte 4"},
      {good.substr(0, good.size() - 1), "truncated: it has 95 bytes, but its header calls for 96"},
      {with(good, 4, U32(1)), "GGUF version 1"},
      {with(good, 4, U32(3 << 24)), "big-endian"},
      {with(good, 8, U64(~0ull)), "more than 1000000 tensors"},
      {with(good, 16, U64(~0ull)), "more than 1000000 keys"},
      {with(good, 24, U64(~0ull)), "truncated or damaged"},
      {with(good, kRankAt, U32(65)), "has 65 axes"},
      {with(good, kRankAt + 4, U64(~0ull)), "more than 2^63 bytes"},
      {with(good, kOffsetAt, U64(4)), "'w' is not aligned"},
      {with(good, kOffsetAt, U64(1ull << 62)), "truncated"},
      {with(Gguf({floats, floats}), kOffsetAt + kListedBytes, U64(0)), "overlaps"},
      {Gguf({floats, floats}), "'w' is listed twice"},
      {Gguf({{"w", 8, {33}, ""}}), "q8_0[33], but its blocks hold 32 values"},
      {Gguf({}, {GgufKey("k", 13, "")}), "no metadata has type 13"},
      {Gguf({}, {GgufKey("k", 9, U32(10) + U64(1ull << 61))}), "truncated or damaged"},
      {Gguf({}, {GgufKey("k", 9, deep)}), "nest too deeply"},
      {Gguf({}, {GgufKey("general.alignment", 4, U32(0))}), "a power of two"},
  };
  for (const auto& [bytes, cause] : cases) EXPECT_THAT(ReadGguf({"a", bytes}), IsBadInput(cause));
}

}  // namespace
}  // namespace tilejit::files
