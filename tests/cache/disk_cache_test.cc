#include "cache/disk_cache.h"

#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>
#include <string>
#include <thread>

#include "cache/entry.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_folder.h"

namespace tilejit::cache {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using test::FailsWith;
using ::testing::ElementsAre;

class DiskCacheTest : public ::testing::Test {
 protected:
  std::string PathOf(absl::string_view key) const { return folder_ + "/" + EntryName(key); }

  const test::TempFolder temp_;
  const std::string folder_ = temp_ / "parent/cache";
  const DiskCache cache_{folder_};
};

TEST_F(DiskCacheTest, KeepsAnyBytesUnderAnyKey) {
  const std::string odd("../\0\n\xff", 6);
  EXPECT_EQ(cache_.Get(odd), std::nullopt);
  EXPECT_FALSE(fs::exists(folder_));
  ASSERT_OK(cache_.Put(odd, odd + odd));
  ASSERT_OK(cache_.Put("", "replaced"));
  ASSERT_OK(cache_.Put("", ""));
  EXPECT_EQ(DiskCache(folder_).Get(odd), odd + odd);
  EXPECT_EQ(DiskCache(folder_).Get(""), "");
  EXPECT_EQ(temp_.Files().size(), 2);
}

TEST_F(DiskCacheTest, IsPrivateWhateverTheUmask) {
  const mode_t old = umask(0);
  EXPECT_OK(cache_.Put("key", "value"));
  umask(old);
  EXPECT_EQ(fs::status(temp_ / "parent").permissions(), fs::perms(0700));
  EXPECT_EQ(fs::status(folder_).permissions(), fs::perms(0700));
  EXPECT_EQ(fs::status(PathOf("key")).permissions(), fs::perms(0600));
}

TEST_F(DiskCacheTest, AnyCutFlippedOrAddedByteIsAMiss) {
  ASSERT_OK(cache_.Put("key", "value"));
  const std::string whole = test::ReadFile(PathOf("key"));
  const auto get_from = [&](const std::string& entry) {
    test::WriteFile(PathOf("key"), entry);
    return cache_.Get("key");
  };
  for (size_t i = 0; i < whole.size(); ++i) {
    std::string flipped = whole;
    flipped[i] ^= 1 << i % 8;
    EXPECT_EQ(get_from(flipped), std::nullopt) << i;
    EXPECT_EQ(get_from(whole.substr(0, i)), std::nullopt) << i;
  }
  EXPECT_EQ(get_from(whole + "x"), std::nullopt);
  EXPECT_EQ(get_from(whole), "value");
}

TEST_F(DiskCacheTest, TheEntryOfAnotherKeyIsAMiss) {
  ASSERT_OK(cache_.Put("key2", "value"));
  fs::rename(PathOf("key2"), PathOf("key"));
  EXPECT_EQ(cache_.Get("key"), std::nullopt);
}

TEST_F(DiskCacheTest, WhatOthersCouldWriteOrIsNoFileIsAMiss) {
  for (const int mode : {0620, 0602}) {
    ASSERT_OK(cache_.Put("key", "value"));
    fs::permissions(PathOf("key"), fs::perms(mode));
    EXPECT_EQ(cache_.Get("key"), std::nullopt);
  }
  ASSERT_EQ(mkfifo(PathOf("pipe").c_str(), 0600), 0);
  EXPECT_EQ(cache_.Get("pipe"), std::nullopt);
}

TEST_F(DiskCacheTest, MakesAVanishedFolderAgain) {
  ASSERT_OK(cache_.Put("key", "old"));
  fs::remove_all(temp_ / "parent");
  EXPECT_EQ(cache_.Get("key"), std::nullopt);
  ASSERT_OK(cache_.Put("key", "new"));
  EXPECT_EQ(cache_.Get("key"), "new");
}

TEST_F(DiskCacheTest, AFailedWriteKeepsTheOldEntryAndLeavesNoLitter) {
  ASSERT_OK(cache_.Put("key", "old"));
  rlimit usual;
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit nearly_full{.rlim_cur = 200, .rlim_max = usual.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &nearly_full);
  const absl::Status status = cache_.Put("key", std::string(1000, 'x'));
  setrlimit(RLIMIT_FSIZE, &usual);
  EXPECT_THAT(status, FailsWith(StatusCode::kUnavailable, "cannot write " + PathOf("key")));
  EXPECT_EQ(cache_.Get("key"), "old");
  EXPECT_THAT(temp_.Files(), ElementsAre(PathOf("key")));
}

TEST_F(DiskCacheTest, AReaderNeverSeesAnEntryHalfReplaced) {
  const std::string a(100'000, 'a'), b(50'000, 'b');
  ASSERT_OK(cache_.Put("key", a));
  const std::jthread writer([&](const std::stop_token& stop) {
    for (int i = 0; !stop.stop_requested(); ++i) EXPECT_OK(cache_.Put("key", i % 2 ? a : b));
  });
  for (int i = 0; i < 2000; ++i) {
    const std::optional<std::string> value = cache_.Get("key");
    ASSERT_TRUE(value == a || value == b);
  }
}

TEST(DefaultFolderTest, FollowsTheEnvironment) {
  setenv("TILEJIT_CACHE_DIR", "/chosen", 1);
  setenv("XDG_CACHE_HOME", "/xdg", 1);
  setenv("HOME", "/home/me", 1);
  EXPECT_EQ(DefaultFolder(), "/chosen");
  setenv("TILEJIT_CACHE_DIR", "", 1);
  EXPECT_EQ(DefaultFolder(), "/xdg/tilejit");
  setenv("XDG_CACHE_HOME", "relative", 1);
  EXPECT_EQ(DefaultFolder(), "/home/me/.cache/tilejit");
  unsetenv("HOME");
  EXPECT_EQ(DefaultFolder(), "");
}

}  // namespace
}  // namespace tilejit::cache
