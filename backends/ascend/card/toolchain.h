#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "backends/ascend/card/bundle.h"
#include "backends/ascend/card/process.h"
#include "backends/ascend/card/settings.h"
#include "backends/ascend/program/program.h"

namespace tilejit::ascend::card {

// The user's CANN compiler and PTO-ISA headers, for one chip.
class Toolchain {
 public:
  // Runs the compiler for its version, and reads every header. Refuses with what is missing or
  // unfit.
  static absl::StatusOr<Toolchain> Find(Chip chip, const Settings& settings);

  // All that binaries depend on besides their source, as lines. It names no path, so equal installs
  // on two machines share a cache.
  const std::string& key() const { return key_; }
  const std::string& compiler() const { return compiler_; }
  const std::string& headers() const { return headers_; }

  // Checks the text of a program, prints its kernels and compiles them. If the compiler fails,
  // `bundle` still has the sources, and all that the compiler said.
  absl::Status Build(absl::string_view program, Bundle& bundle) const;

 private:
  Toolchain(Chip chip, std::chrono::milliseconds limit) : chip_(chip), limit_(limit) {}

  absl::Status Locate(const Settings& settings);
  absl::Status Identify();
  std::vector<std::string> Flags() const;
  Command CompileCommand(const Kernel& kernel, Core core, absl::string_view source) const;

  Chip chip_;
  std::chrono::milliseconds limit_;
  std::string compiler_;
  std::string linker_;
  std::string headers_;  // The folder that holds pto/.
  std::string key_;
  std::string header_digests_;
  bool library_keeps_credits_ = false;
};

// Looks for the toolchain when it is first needed. Safe to call from many threads.
class LazyToolchain {
 public:
  LazyToolchain(Chip chip, Settings settings) : chip_(chip), settings_(std::move(settings)) {}

  absl::StatusOr<std::shared_ptr<const Toolchain>> Get();
  // Toolchain::Build, for code that was looked for in the cache. The install may have been updated
  // since it was found, so this gives the `key` of the one that did the work.
  absl::Status Build(absl::string_view program, Bundle& bundle, std::string& key);

 private:
  const Chip chip_;
  const Settings settings_;
  std::mutex mutex_;
  absl::StatusOr<std::shared_ptr<const Toolchain>> found_;
};

}  // namespace tilejit::ascend::card
