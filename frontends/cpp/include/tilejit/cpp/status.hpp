#pragma once

#include <cstring>
#include <memory>
#include <new>

#include "tilejit/tilejit.h"

namespace tilejit {

class [[nodiscard]] Status {
 public:
  Status() = default;
  // What a function of the C interface has just returned on this thread.
  explicit Status(tilejit_status code) : code_(code) {
    if (!ok()) Keep(tilejit_last_error());
  }
  Status(tilejit_status code, const char* message) : code_(code) { Keep(message); }

  Status(const Status& other) : code_(other.code_) {
    if (other.message_) Keep(other.message());
  }
  Status(Status&&) = default;
  Status& operator=(const Status& other) { return *this = Status(other); }
  Status& operator=(Status&&) = default;

  bool ok() const { return code_ == TILEJIT_OK; }
  tilejit_status code() const { return code_; }
  // The cause and the remedy.
  const char* message() const { return message_ ? message_.get() : ""; }

 private:
  void Keep(const char* message) {
    const size_t size = std::strlen(message) + 1;
    message_.reset(new (std::nothrow) char[size]);
    if (message_) std::memcpy(message_.get(), message, size);
  }

  tilejit_status code_ = TILEJIT_OK;
  std::unique_ptr<char[]> message_;
};

namespace detail {

// Owns a handle of the C interface, or the reason why there is none.
template <typename Handle, void (*destroy)(Handle*)>
class Owner {
 public:
  // For mixing with the C interface. Null if this could not be made.
  Handle* handle() const { return handle_.get(); }
  Status status() const { return status_; }

 protected:
  template <typename Create>
  explicit Owner(Create create) {
    Handle* handle = nullptr;
    status_ = create(&handle);
    handle_.reset(handle);
  }

  // Calls a C function on the handle.
  template <typename Call, typename... Arguments>
  Status Use(Call call, Arguments... arguments) const {
    return status_.ok() ? Status(call(handle(), arguments...)) : status_;
  }

 private:
  struct Destroy {
    void operator()(Handle* handle) const { destroy(handle); }
  };

  std::unique_ptr<Handle, Destroy> handle_;
  Status status_;
};

}  // namespace detail
}  // namespace tilejit
