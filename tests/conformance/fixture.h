#pragma once

#include <string>
#include <tuple>
#include <type_traits>

#include "absl/status/status.h"
#include "gtest/gtest.h"

#include "tests/conformance/harness/targets.h"

namespace tilejit::conformance {

// A refusal passes only if the target lists the case `name`.
inline testing::AssertionResult Passes(const Target& target, const std::string& name,
                                       const absl::Status& status) {
  if (status.ok() || (absl::IsUnimplemented(status) && target.refuses.contains(name))) {
    return testing::AssertionSuccess();
  }
  return testing::AssertionFailure() << status.message();
}

// `Param` is a Target, or holds one as `target` or first in a tuple. A target that cannot run here
// is skipped.
template <typename Param>
class TestOnTarget : public testing::TestWithParam<Param> {
 protected:
  const Target& target() const {
    if constexpr (std::is_same_v<Param, Target>) {
      return this->GetParam();
    } else if constexpr (requires { this->GetParam().target; }) {
      return this->GetParam().target;
    } else {
      return std::get<0>(this->GetParam());
    }
  }

  void SetUp() override {
    if (const std::string cause = target().WhyNotHere(); !cause.empty()) GTEST_SKIP() << cause;
  }
};

class TargetTest : public TestOnTarget<Target> {
 protected:
  // The case is the running test.
  testing::AssertionResult Passes(const absl::Status& status) const {
    const std::string name = testing::UnitTest::GetInstance()->current_test_info()->name();
    return conformance::Passes(target(), name.substr(0, name.find('/')), status);
  }
};

}  // namespace tilejit::conformance

#define RUN_ON_EVERY_TARGET(Suite)                                           \
  INSTANTIATE_TEST_SUITE_P(Conformance, Suite, testing::ValuesIn(Targets()), \
                           [](const auto& info) { return info.param.name; })
