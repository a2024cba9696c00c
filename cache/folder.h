#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "cache/entry.h"

namespace tilejit::cache {

// An entry or a draft.
struct File {
  std::string name;
  int64_t bytes;
  std::chrono::system_clock::time_point last_used;
};

// An open folder that only this user and root can change. All is done through its descriptor, so
// nobody can swap it after that check. Nothing is ever locked.
class Folder {
 public:
  enum class IfMissing : uint8_t { kFail, kCreate };

  // If others can write to `path`, as to /tmp or a container's scratch volume, this is the private
  // folder "user-<uid>" inside it. Fails with kNotFound if there is simply nothing there yet.
  static absl::StatusOr<Folder> Open(const std::string& path, IfMissing if_missing);

  const std::string& path() const { return path_; }

  // The least recently used first. Files that are not ours are left out.
  absl::StatusOr<std::vector<File>> List() const;
  Entry Read(const std::string& name) const;
  // The file appears whole or not at all, and a failure leaves nothing behind.
  absl::Status Write(const std::string& name, absl::string_view bytes) const;
  void MarkUsed(const std::string& name) const;
  // A file that is gone already counts as removed.
  absl::Status Remove(const std::string& name) const;

 private:
  class Descriptor {
   public:
    explicit Descriptor(int number) : number_(number) {}
    Descriptor(Descriptor&& other) noexcept : number_(other.Release()) {}
    ~Descriptor();

    int number() const { return number_; }
    int Release() { return std::exchange(number_, -1); }

   private:
    int number_;
  };

  Folder(std::string path, Descriptor descriptor)
      : path_(std::move(path)), descriptor_(std::move(descriptor)) {}

  // 0, or the error number.
  int WriteThroughDraft(const std::string& name, absl::string_view bytes) const;

  std::string path_;
  Descriptor descriptor_;
};

}  // namespace tilejit::cache
