#include "frontends/cli/bus_error.h"

#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstring>
#include <iterator>
#include <tuple>

#include "frontends/files/mapped_file.h"

namespace tilejit::cli {
namespace {

int lost_mapping_status = 1;
std::atomic_flag lost_mapping_reported;

void OnBusError(int number, siginfo_t* info, void*) {
  const char* path = info->si_code > 0 ? files::MappedPathAt(info->si_addr) : nullptr;
  if (path == nullptr) {
    std::signal(number, SIG_DFL);
    std::raise(number);
    return;
  }
  // Several threads may fault at once, and the first ends them all.
  while (lost_mapping_reported.test_and_set()) pause();
  // One write, so that no other rank's output cuts into the line.
  const auto part = [](const char* text) {
    return iovec{const_cast<char*>(text), std::strlen(text)};
  };
  const iovec parts[] = {part("tilejit: error: "), part(path),
                         part(": it shrank or became unreadable while it was in use; run again "
                              "once nothing writes to it\n")};
  std::ignore = writev(STDERR_FILENO, parts, std::size(parts));
  _exit(lost_mapping_status);
}

}  // namespace

void ExitOnLostMapping(int status) {
  lost_mapping_status = status;
  struct sigaction action = {};
  action.sa_sigaction = OnBusError;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, nullptr);
}

}  // namespace tilejit::cli
