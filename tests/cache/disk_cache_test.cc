#include "cache/disk_cache.h"

#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <string>
#include <thread>

#include "cache/entry.h"
#include "cache/prune.h"
#include "tests/support/status_matchers.h"
#include "tests/support/temp_folder.h"

namespace tilejit::cache {
namespace {

namespace fs = std::filesystem;
using absl::StatusCode;
using test::FailsWith;
using ::testing::ElementsAre;
using ::testing::UnorderedElementsAre;

class DiskCacheTest : public ::testing::Test {
 protected:
  std::string PathOf(absl::string_view key) const { return folder_ + "/" + EntryName(key); }
  static void Age(const std::string& path, int minutes) {
    fs::last_write_time(path, fs::file_time_type::clock::now() - std::chrono::minutes(minutes));
  }

  const test::TempFolder temp_;
  const std::string folder_ = temp_ / "parent/cache";
  DiskCache cache_{{folder_}};
};

TEST_F(DiskCacheTest, KeepsAnyBytesUnderAnyKey) {
  const std::string odd("../\0\n\xff", 6);
  EXPECT_EQ(cache_.Get(odd), std::nullopt);
  EXPECT_FALSE(fs::exists(folder_));
  ASSERT_OK(cache_.Put(odd, odd + odd));
  ASSERT_OK(cache_.Put("", "replaced"));
  ASSERT_OK(cache_.Put("", ""));
  EXPECT_EQ(DiskCache({folder_}).Get(odd), odd + odd);
  EXPECT_EQ(DiskCache({folder_}).Get(""), "");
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

TEST_F(DiskCacheTest, StaysWithinItsLimitByDroppingTheLeastRecentlyUsed) {
  const std::string value(1000, 'v');
  DiskCache small({.folder = folder_, .max_bytes = 4000});
  for (const char* key : {"a", "b", "c"}) {
    ASSERT_OK(small.Put(key, value));
    Age(PathOf(key), 'd' - key[0]);
  }
  ASSERT_EQ(small.Get("a"), value);
  ASSERT_OK(small.Put("d", value));
  EXPECT_THAT(temp_.Files(), UnorderedElementsAre(PathOf("a"), PathOf("c"), PathOf("d")));

  for (int i = 0; i < 300; ++i) {
    ASSERT_OK(small.Put(std::to_string(i), value.substr(0, i * i % 300)));
    int64_t bytes = 0;
    for (const std::string& file : temp_.Files()) bytes += fs::file_size(file);
    ASSERT_LE(bytes, 4000);
    ASSERT_GT(bytes, 2500);
  }
  EXPECT_THAT(small.Put("e", std::string(4000, 'v')), FailsWith(StatusCode::kUnavailable, "limit"));
}

TEST_F(DiskCacheTest, WritersClearAwayOldDraftsAndAPruneAllThatIsOfNoUse) {
  for (const char* key : {"sound", "damaged", "untrusted"}) ASSERT_OK(cache_.Put(key, "value"));
  const std::string young = PathOf("x") + ".draft-1", old = PathOf("x") + ".draft-2";
  for (const std::string& path : {young, old, PathOf("damaged"), folder_ + "/theirs.entry"}) {
    test::WriteFile(path, "?");
  }
  test::WriteFile(PathOf("newer"), "tilejit cache entry 2\n");
  fs::permissions(PathOf("newer"), fs::perms(0600));
  fs::permissions(PathOf("untrusted"), fs::perms(0666));
  Age(old, 11);
  ASSERT_OK(DiskCache({folder_}).Put("sound", "value"));
  EXPECT_TRUE(fs::exists(young) && !fs::exists(old));

  ASSERT_OK_AND_ASSIGN(const Folder folder, Folder::Open(folder_, Folder::IfMissing::kFail));
  ASSERT_OK(Prune(folder, {.max_bytes = 1000, .verify = true}));
  EXPECT_THAT(temp_.Files(),
              UnorderedElementsAre(PathOf("sound"), PathOf("newer"), folder_ + "/theirs.entry"));
}

TEST_F(DiskCacheTest, LayersAreReadInOrderAndNeverChanged) {
  const std::string first = temp_ / "first", second = temp_ / "second";
  for (const char* key : {"a", "b"}) ASSERT_OK(DiskCache({first}).Put(key, "first"));
  for (const char* key : {"a", "b", "c"}) ASSERT_OK(DiskCache({second}).Put(key, "second"));
  const std::string used = first + "/" + EntryName("b");
  Age(used, 5);
  const auto written = fs::last_write_time(used);
  DiskCache layered({folder_, {first, second}, 100});
  ASSERT_OK(layered.Put("a", "own"));
  absl::Status trouble;
  EXPECT_EQ(layered.Get("a", &trouble), "own");
  EXPECT_EQ(layered.Get("b", &trouble), "first");
  EXPECT_EQ(layered.Get("c", &trouble), "second");
  EXPECT_EQ(layered.Get("d", &trouble), std::nullopt);
  EXPECT_OK(trouble);
  EXPECT_EQ(fs::last_write_time(used), written);
  EXPECT_EQ(temp_.Files().size(), 6);

  fs::permissions(first, fs::perms(0777));
  EXPECT_EQ(layered.Get("b", &trouble), "second");
  EXPECT_THAT(std::string(trouble.message()), ::testing::HasSubstr("could write to " + first));
}

TEST_F(DiskCacheTest, InAFolderThatOthersCanWriteItKeepsToOneOfItsOwn) {
  ASSERT_OK(cache_.Put("key", "planted"));
  fs::permissions(folder_, fs::perms(01777));
  EXPECT_EQ(cache_.Get("key"), std::nullopt);
  ASSERT_OK(cache_.Put("key", "ours"));
  EXPECT_EQ(cache_.Get("key"), "ours");

  const std::string own = folder_ + "/user-" + std::to_string(geteuid());
  EXPECT_EQ(fs::status(own).permissions(), fs::perms(0700));
  fs::rename(own, temp_ / "elsewhere");
  fs::create_directory_symlink(temp_ / "elsewhere", own);
  EXPECT_EQ(cache_.Get("key"), std::nullopt);
  EXPECT_THAT(cache_.Put("key", ""), FailsWith(StatusCode::kPermissionDenied, own));
}

TEST_F(DiskCacheTest, WhatAnotherUserOwnsIsAMiss) {
  for (const std::string& path : {PathOf("key"), folder_}) {
    ASSERT_OK(cache_.Put("key", "value"));
    if (chown(path.c_str(), 12345, 0) != 0) GTEST_SKIP() << "needs root";
    EXPECT_EQ(cache_.Get("key"), std::nullopt);
  }
}

TEST(SettingsTest, ComeFromTheHostOrElseTheEnvironment) {
  setenv("TILEJIT_CACHE_LAYERS", "/a::b", 1);
  setenv("TILEJIT_CACHE_SIZE", "3GiB", 1);
  ASSERT_OK_AND_ASSIGN(Settings settings, ResolveSettings("/own", "", 0));
  EXPECT_THAT(settings.layers, ElementsAre("/a", fs::current_path() / "b"));
  EXPECT_EQ(settings.max_bytes, 3'221'225'472);
  setenv("TILEJIT_CACHE_SIZE", "lots", 1);
  EXPECT_THAT(ResolveSettings("/own", "", 0),
              FailsWith(StatusCode::kInvalidArgument, "TILEJIT_CACHE_SIZE: 'lots'"));
  ASSERT_OK_AND_ASSIGN(settings, ResolveSettings("/own", "/c", 5));
  EXPECT_THAT(settings.layers, ElementsAre("/c"));
  EXPECT_EQ(settings.max_bytes, 5);
  EXPECT_EQ(*ParseSize("2k"), 2048);
  for (const char* bad : {"", "G", "-1", "1.5G", "9999999T"})
    EXPECT_FALSE(ParseSize(bad).ok()) << bad;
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
