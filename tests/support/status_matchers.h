#pragma once

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "gmock/gmock.h"

namespace tilejit::test {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }

template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches a failed Status or StatusOr by its code and a part of its message.
MATCHER_P2(FailsWith, code, text, "") {
  const absl::Status& status = StatusOf(arg);
  *result_listener << "the status is " << status;
  return status.code() == code && std::string(status.message()).find(text) != std::string::npos;
}

}  // namespace tilejit::test

#define ASSERT_OK(expression) ASSERT_EQ(::tilejit::test::StatusOf(expression), ::absl::OkStatus())
#define EXPECT_OK(expression) EXPECT_EQ(::tilejit::test::StatusOf(expression), ::absl::OkStatus())

#define TJ_TEST_JOIN_INNER(a, b) a##b
#define TJ_TEST_JOIN(a, b) TJ_TEST_JOIN_INNER(a, b)
#define ASSERT_OK_AND_ASSIGN(target, expression)       \
  auto TJ_TEST_JOIN(result_, __LINE__) = (expression); \
  ASSERT_OK(TJ_TEST_JOIN(result_, __LINE__));          \
  target = *std::move(TJ_TEST_JOIN(result_, __LINE__))
