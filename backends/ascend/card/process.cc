#include "backends/ascend/card/process.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <system_error>
#include <thread>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "ir/support/status.h"

namespace tilejit::ascend::card {
namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kMostQuoted = 2000;

absl::Status SystemError(absl::string_view what, int error) {
  return absl::UnavailableError(absl::StrCat(what, ": ", std::generic_category().message(error)));
}

// From the line of the first error, since warnings and notes may come before it.
std::string ErrorsIn(absl::string_view output) {
  if (const size_t error = output.find("error"); error != output.npos) {
    output.remove_prefix(output.rfind('\n', error) + 1);
  }
  output = absl::StripAsciiWhitespace(output);
  return absl::StrCat(output.substr(0, kMostQuoted), output.size() > kMostQuoted ? " ..." : "");
}

// Whether the machine was to blame, and not the source. A compiler's driver outlives the step that
// was killed, and says so. A crash is no such case: it would happen again.
bool MayPass(int status, absl::string_view output) {
  constexpr int kFromOutside[] = {SIGKILL, SIGTERM, SIGINT, SIGHUP, SIGXCPU, SIGXFSZ};
  if (WIFSIGNALED(status) && std::ranges::count(kFromOutside, WTERMSIG(status)) > 0) return true;
  constexpr absl::string_view kWords[] = {"command: Killed", "command: Terminated",
                                          "No space left",   "quota exceeded",
                                          "out of memory",   "Cannot allocate memory"};
  return std::ranges::any_of(kWords, [&](auto word) { return absl::StrContains(output, word); });
}

// A child in a process group of its own, which does not outlive this.
class Child {
 public:
  Child(Command& command, const WorkFolder& folder, std::string output_file)
      : command_(command), folder_(folder), output_file_(std::move(output_file)) {}
  Child(const Child&) = delete;
  ~Child() { Kill(); }

  absl::Status Start() {
    std::vector<char*> argv;
    for (std::string& argument : command_.arguments) argv.push_back(argument.data());
    argv.push_back(nullptr);

    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_addchdir_np(&files, folder_.path().c_str());
    posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, output_file_.c_str(),
                                     O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
#if __GLIBC_PREREQ(2, 34)
    posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
#endif
    // The host's blocked and ignored signals are not the compiler's.
    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(
        &attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

    pid_t id;
    const int error = posix_spawn(&id, argv[0], &files, &attributes, argv.data(), environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    if (error != 0) {
      const absl::Status failure = SystemError("cannot run " + program(), error);
      const bool lasts = error == ENOENT || error == EACCES || error == ENOEXEC;
      return lasts ? Refused(failure.message()) : failure;
    }
    id_ = id;
    return absl::OkStatus();
  }

  absl::Status Finish(std::chrono::milliseconds limit) {
    // If the host reaps its children itself, this stays 0, and a missing result tells instead.
    int status = 0;
    bool late = false;
    while (!late && waitpid(id_, &status, WNOHANG) == 0) {
      late = Clock::now() > start_ + limit;
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    if (late) Kill();
    id_ = 0;
    command_.output = folder_.Read(output_file_).value_or("");
    const std::string who = absl::StrCat(program(), ", on ", command_.subject, ",");
    if (late) {
      return absl::DeadlineExceededError(absl::StrCat(who, " was stopped after ", limit.count(),
                                                      " ms; raise TILEJIT_COMPILE_TIMEOUT_MS"));
    }
    if (status == 0) return absl::OkStatus();
    const absl::Status failure =
        Refused(who, WIFEXITED(status) ? " exited with status " : " died of signal ",
                WIFEXITED(status) ? WEXITSTATUS(status) : WTERMSIG(status), ":\n",
                ErrorsIn(command_.output));
    return MayPass(status, command_.output) ? absl::UnavailableError(failure.message()) : failure;
  }

 private:
  const std::string& program() const { return command_.arguments[0]; }

  void Kill() {
    if (id_ == 0) return;
    kill(-id_, SIGKILL);
    while (waitpid(id_, nullptr, 0) < 0 && errno == EINTR) continue;
  }

  Command& command_;
  const WorkFolder& folder_;
  const std::string output_file_;
  const Clock::time_point start_ = Clock::now();
  pid_t id_ = 0;
};

}  // namespace

absl::StatusOr<std::string> ReadWholeFile(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return SystemError("cannot read " + path, errno);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

absl::StatusOr<WorkFolder> WorkFolder::Create() {
  std::error_code error;
  std::string path = std::filesystem::temp_directory_path(error) / "tilejit-XXXXXX";
  if (!error && mkdtemp(path.data()) != nullptr) return WorkFolder(std::move(path));
  return SystemError("cannot make a folder for the compiler under TMPDIR",
                     error ? error.value() : errno);
}

WorkFolder::~WorkFolder() {
  std::error_code ignored;
  if (!path_.empty()) std::filesystem::remove_all(path_, ignored);
}

absl::Status WorkFolder::Write(absl::string_view name, absl::string_view bytes) const {
  const std::string path = absl::StrCat(path_, "/", name);
  std::ofstream file(path, std::ios::binary);
  if (file.write(bytes.data(), std::ssize(bytes)).flush()) return absl::OkStatus();
  return SystemError("cannot write " + path, errno);
}

absl::StatusOr<std::string> WorkFolder::Read(absl::string_view name) const {
  return ReadWholeFile(absl::StrCat(path_, "/", name));
}

absl::Status RunCommands(absl::Span<Command> commands, const WorkFolder& folder, int jobs,
                         std::chrono::milliseconds limit) {
  std::deque<Child> running;
  for (size_t next = 0; next < commands.size() || !running.empty();) {
    if (next < commands.size() && std::ssize(running) < std::max(jobs, 1)) {
      const std::string output_file = absl::StrCat(next, ".output");
      TJ_RETURN_IF_ERROR(running.emplace_back(commands[next++], folder, output_file).Start());
    } else {
      TJ_RETURN_IF_ERROR(running.front().Finish(limit));
      running.pop_front();
    }
  }
  return absl::OkStatus();
}

}  // namespace tilejit::ascend::card
