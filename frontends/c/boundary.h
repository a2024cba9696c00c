#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "ir/support/status.h"
#include "ir/types/dtype.h"
#include "tilejit/tilejit.h"

// What every function of the C interface does with its arguments and its result.
namespace tilejit::c {

// Runs `work`, lets nothing that it throws escape, and keeps its message for tilejit_last_error.
tilejit_status Report(absl::FunctionRef<absl::Status()> work);

// Every call makes these checks, so they are inline and their errors are not.
[[gnu::cold]] absl::Status NullArgument(absl::string_view name);
[[gnu::cold]] absl::Status UnknownFlags(absl::string_view name, uint64_t flags);

inline absl::Status CheckNotNull(absl::string_view name, const void* pointer) {
  return pointer ? absl::OkStatus() : NullArgument(name);
}
inline absl::Status CheckArray(absl::string_view name, const void* first, size_t count) {
  return count == 0 ? absl::OkStatus() : CheckNotNull(name, first);
}
inline absl::Status CheckFlags(absl::string_view name, uint64_t flags, uint64_t known) {
  return (flags & ~known) == 0 ? absl::OkStatus() : UnknownFlags(name, flags & ~known);
}

// For a parameter that takes a result: checks it, and clears it in case of a later failure.
template <typename T>
absl::Status ClearResult(absl::string_view name, T* result) {
  TJ_RETURN_IF_ERROR(CheckNotNull(name, result));
  *result = {};
  return absl::OkStatus();
}

inline absl::string_view OrEmpty(const char* text) { return text ? text : ""; }

absl::StatusOr<ir::DType> ReadDType(absl::string_view name, int64_t code);
tilejit_dtype CodeOf(ir::DType dtype);

// These copy a struct that starts with its size, from or to a host that may have been built with
// an older or a newer header. Fields that the source lacks become zero; with no source, all do.
absl::Status ReadSized(absl::string_view name, const void* theirs, void* ours, size_t our_size);
absl::Status WriteSized(absl::string_view name, void* theirs, const void* ours, size_t our_size);

template <typename Struct>
absl::StatusOr<Struct> ReadSized(absl::string_view name, const Struct* theirs) {
  Struct ours;
  TJ_RETURN_IF_ERROR(ReadSized(name, theirs, &ours, sizeof(ours)));
  return ours;
}

}  // namespace tilejit::c
