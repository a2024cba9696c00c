#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

// The kinds of failure. Callers act on the kind: only a refusal may fall back.
namespace tilejit {

// The caller's graph, tensor or file is wrong.
template <typename... Parts>
absl::Status BadInput(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// The request is valid, but this target cannot run it safely.
template <typename... Parts>
absl::Status Refused(const Parts&... parts) {
  return absl::UnimplementedError(absl::StrCat(parts...));
}

// A kernel failed while it ran.
template <typename... Parts>
absl::Status Fault(const Parts&... parts) {
  return absl::AbortedError(absl::StrCat(parts...));
}

// One of our own invariants broke.
template <typename... Parts>
absl::Status Bug(const Parts&... parts) {
  return absl::InternalError(absl::StrCat("internal error: ", parts...));
}

// Returns `status` with `context` before its message.
template <typename... Parts>
absl::Status Prefixed(const absl::Status& status, const Parts&... context) {
  if (status.ok()) return status;
  return absl::Status(status.code(), absl::StrCat(context..., status.message()));
}

}  // namespace tilejit

#define TJ_RETURN_IF_ERROR(expression)                                      \
  do {                                                                      \
    if (absl::Status status_ = (expression); !status_.ok()) return status_; \
  } while (false)

#define TJ_JOIN_INNER(a, b) a##b
#define TJ_JOIN(a, b) TJ_JOIN_INNER(a, b)
#define TJ_ASSIGN_OR_RETURN_INNER(result, target, expression) \
  auto result = (expression);                                 \
  if (!result.ok()) return std::move(result).status();        \
  target = *std::move(result)
#define TJ_ASSIGN_OR_RETURN(target, expression) \
  TJ_ASSIGN_OR_RETURN_INNER(TJ_JOIN(result_, __COUNTER__), target, expression)
