#include "frontends/c/boundary.h"

#include <algorithm>
#include <cstring>
#include <string>

#include "engine/guarded.h"

namespace tilejit::c {
namespace {

// Far more than any version will need, so that an unset struct_size is caught before it is used.
constexpr size_t kLargestStruct = 1024;

thread_local std::string last_message;
thread_local const char* last_error = "";

tilejit_status StatusCodeOf(const absl::Status& status) {
  if (absl::IsInvalidArgument(status)) return TILEJIT_BAD_INPUT;
  if (absl::IsUnimplemented(status)) return TILEJIT_REFUSED;
  if (absl::IsAborted(status)) return TILEJIT_FAULT;
  if (absl::IsResourceExhausted(status)) return TILEJIT_OUT_OF_MEMORY;
  return TILEJIT_INTERNAL;
}

absl::StatusOr<size_t> SizeOf(absl::string_view name, const void* sized) {
  const size_t size = *static_cast<const size_t*>(sized);
  if (size == 0 || size % sizeof(size_t) != 0 || size > kLargestStruct) {
    return BadInput(name, ".struct_size is ", size, "; set it to sizeof(", name, ")");
  }
  return size;
}

}  // namespace

tilejit_status Report(absl::FunctionRef<absl::Status()> work) {
  try {
    const absl::Status status = engine::Guarded(work);
    if (status.ok()) return TILEJIT_OK;
    last_message = std::string(status.message());
    last_error = last_message.c_str();
    return StatusCodeOf(status);
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
    return TILEJIT_OUT_OF_MEMORY;
  } catch (...) {
    last_error = "a callback threw an exception; catch it before it leaves the callback";
    return TILEJIT_INTERNAL;
  }
}

absl::Status CheckNotNull(absl::string_view name, const void* pointer) {
  return pointer ? absl::OkStatus() : BadInput("the argument '", name, "' must not be NULL");
}

absl::Status CheckArray(absl::string_view name, const void* first, size_t count) {
  return count == 0 ? absl::OkStatus() : CheckNotNull(name, first);
}

absl::Status CheckFlags(absl::string_view name, uint64_t flags, uint64_t known) {
  if ((flags & ~known) == 0) return absl::OkStatus();
  return Refused("'", name, "' has the flags 0x", absl::Hex(flags & ~known), ", which tilejit ",
                 tilejit_version(), " does not know; clear them, or use a newer library");
}

absl::StatusOr<ir::DType> ReadDType(absl::string_view name, int64_t code) {
  for (ir::DType dtype : ir::kAllDTypes) {
    if (CodeOf(dtype) == code) return dtype;
  }
  return BadInput("'", name, "' has the dtype code ", code, ", which tilejit ", tilejit_version(),
                  " does not know; use a constant such as TILEJIT_F32");
}

tilejit_dtype CodeOf(ir::DType dtype) {
  switch (dtype) {
    case ir::DType::kBool:
      return TILEJIT_BOOL;
    case ir::DType::kU8:
      return TILEJIT_U8;
    case ir::DType::kI8:
      return TILEJIT_I8;
    case ir::DType::kI16:
      return TILEJIT_I16;
    case ir::DType::kI32:
      return TILEJIT_I32;
    case ir::DType::kI64:
      return TILEJIT_I64;
    case ir::DType::kF16:
      return TILEJIT_F16;
    case ir::DType::kBF16:
      return TILEJIT_BF16;
    case ir::DType::kF32:
      break;
  }
  return TILEJIT_F32;
}

absl::Status ReadSized(absl::string_view name, const void* theirs, void* ours, size_t our_size) {
  std::memset(ours, 0, our_size);
  if (theirs == nullptr) return absl::OkStatus();
  TJ_ASSIGN_OR_RETURN(const size_t their_size, SizeOf(name, theirs));
  const size_t shared = std::min(their_size, our_size);
  const auto* bytes = static_cast<const char*>(theirs);
  if (std::any_of(bytes + shared, bytes + their_size, [](char byte) { return byte != 0; })) {
    return Refused(name, " sets a field that tilejit ", tilejit_version(),
                   " does not have; leave it zero, or use a newer library");
  }
  std::memcpy(ours, theirs, shared);
  return absl::OkStatus();
}

absl::Status WriteSized(absl::string_view name, void* theirs, const void* ours, size_t our_size) {
  TJ_ASSIGN_OR_RETURN(const size_t their_size, SizeOf(name, theirs));
  std::memset(theirs, 0, their_size);
  std::memcpy(theirs, ours, std::min(their_size, our_size));
  *static_cast<size_t*>(theirs) = their_size;
  return absl::OkStatus();
}

}  // namespace tilejit::c

const char* tilejit_version() { return TILEJIT_VERSION; }

const char* tilejit_last_error() { return tilejit::c::last_error; }
