// The files are laid out as in the kernel's cgroups(7) and proc_pid_mountinfo(5).

#include "engine/threads/cpu_quota.h"

#include <filesystem>
#include <string>

#include "tests/support/temp_folder.h"

namespace tilejit::engine {
namespace {

class CpuQuotaTest : public testing::Test {
 protected:
  void Write(const std::string& name, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ / name).parent_path());
    test::WriteFile(root_ / name, text + "\n");
  }
  std::optional<int> Quota() const { return CpuQuota(root_.path()); }

  const test::TempFolder root_;
};

TEST_F(CpuQuotaTest, IsTheTightestOnTheWayToAV2CgroupRoundedUp) {
  EXPECT_EQ(Quota(), std::nullopt);
  Write("proc/self/cgroup", "0::/pods/a:b/app");
  Write("proc/self/mountinfo",
        "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
        "30 22 0:26 / /my\\040cgroups rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate");
  Write("my cgroups/pods/a:b/app/cpu.max", "max 100000");
  Write("my cgroups/pods/other/cpu.max", "100000 100000");
  EXPECT_EQ(Quota(), std::nullopt);
  Write("my cgroups/pods/a:b/app/cpu.max", "400000 50000");
  EXPECT_EQ(Quota(), 8);
  Write("my cgroups/pods/cpu.max", "250000 100000");
  EXPECT_EQ(Quota(), 3);
}

TEST_F(CpuQuotaTest, IsFoundAtTheRootOfACgroupNamespace) {
  Write("proc/self/cgroup", "0::/");
  Write("proc/self/mountinfo", "30 22 0:26 / /sys/fs/cgroup ro - cgroup2 cgroup rw");
  Write("sys/fs/cgroup/cpu.max", "10000 100000");
  EXPECT_EQ(Quota(), 1);
}

TEST_F(CpuQuotaTest, IsFoundInAV1ContainerThatSeesOnlyItsSubtree) {
  Write("proc/self/cgroup", "5:cpuset:/elsewhere\n4:cpu,cpuacct:/docker/12ab\n0::/");
  Write("proc/self/mountinfo",
        "31 22 0:27 / /cg/unified rw - cgroup2 cgroup2 rw\n"
        "32 22 0:28 /docker/12ab /cg/cpuset ro - cgroup cgroup rw,cpuset\n"
        "33 22 0:29 /docker/12 /other ro - cgroup cgroup rw,cpu,cpuacct\n"
        "34 22 0:29 /docker/12ab /cg/cpu,cpuacct ro master:9 - cgroup cgroup rw,cpu,cpuacct");
  for (const std::string folder : {"cg/cpuset", "other", "cg/cpu,cpuacct"}) {
    Write(folder + "/cpu.cfs_period_us", "100000");
    Write(folder + "/cpu.cfs_quota_us", "100000");
  }
  Write("cg/cpu,cpuacct/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(Quota(), std::nullopt);
  Write("cg/cpu,cpuacct/cpu.cfs_quota_us", "200000");
  EXPECT_EQ(Quota(), 2);
}

}  // namespace
}  // namespace tilejit::engine
