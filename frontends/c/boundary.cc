#include "frontends/c/boundary.h"

#include <pthread.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "engine/guarded.h"
#include "ir/formats/weight_format.h"

namespace tilejit::c {
namespace {

// From TILEJIT_F32, which is 1, on. The quantized types follow, in their own order.
constexpr ir::DType kDTypeOfCode[] = {ir::DType::kF32, ir::DType::kF16, ir::DType::kBF16,
                                      ir::DType::kI8,  ir::DType::kI16, ir::DType::kI32,
                                      ir::DType::kI64, ir::DType::kU8,  ir::DType::kBool};
static_assert(std::size(kDTypeOfCode) == static_cast<int>(ir::kFirstQuantized));

// Far more than any version will need, so that an unset struct_size is caught before it is used.
constexpr size_t kLargestStruct = 1024;

thread_local const char* last_error = "";

// Keeps a copy until the thread's next failure or its end. A thread_local string would have glibc
// register a destructor, which ends the process if there is no memory for that.
const char* KeepMessage(absl::string_view message) {
  static pthread_key_t key;
  static const bool has_key = pthread_key_create(&key, std::free) == 0;
  if (!has_key) return "the process has too many pthread keys for tilejit to keep a message";
  void* const old = pthread_getspecific(key);
  char* const copy = strndup(message.data(), message.size());
  if (copy == nullptr || pthread_setspecific(key, copy) != 0) {
    std::free(copy);
    return "out of memory";
  }
  std::free(old);
  return copy;
}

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
    last_error = status.message().empty() ? "" : KeepMessage(status.message());
    return StatusCodeOf(status);
  } catch (const std::bad_alloc&) {
    last_error = "out of memory";
    return TILEJIT_OUT_OF_MEMORY;
  } catch (...) {
    last_error = "a callback threw an exception; catch it before it leaves the callback";
    return TILEJIT_INTERNAL;
  }
}

absl::Status NullArgument(absl::string_view name) {
  return BadInput("the argument '", name, "' must not be NULL");
}

absl::Status UnknownFlags(absl::string_view name, uint64_t flags) {
  return Refused("'", name, "' has the flags 0x", absl::Hex(flags), ", which tilejit ",
                 tilejit_version(), " does not know; clear them, or use a newer library");
}

absl::StatusOr<ir::DType> ReadDType(absl::string_view name, int64_t code) {
  if (code >= 1 && code <= std::ssize(kDTypeOfCode)) return kDTypeOfCode[code - 1];
  if (code >= 1 && code <= std::ssize(kDTypeOfCode) + std::ssize(ir::WeightFormats()))
    return static_cast<ir::DType>(code - 1);
  return BadInput("'", name, "' has the dtype code ", code, ", which tilejit ", tilejit_version(),
                  " does not know; use a constant such as TILEJIT_F32");
}

tilejit_dtype CodeOf(ir::DType dtype) {
  if (ir::IsQuantized(dtype)) return static_cast<tilejit_dtype>(dtype) + 1;
  return std::ranges::find(kDTypeOfCode, dtype) - kDTypeOfCode + 1;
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
