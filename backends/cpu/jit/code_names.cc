#include "backends/cpu/jit/code_names.h"

#include <elf.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstddef>
#include <cstring>
#include <mutex>

#include "absl/strings/str_cat.h"
#include "llvm/ExecutionEngine/Orc/TargetProcess/JITLoaderGDB.h"

// A debugger reads the list, and stops in the function. LLVM defines both, but its own use of them
// never takes an object off the list.
extern "C" jit_descriptor __jit_debug_descriptor;
extern "C" void __jit_debug_register_code();

namespace tilejit::cpu {
namespace {

std::mutex list_mutex;
std::atomic<bool> perf_map_wanted = false;

// The linker has accepted `object`, so its headers are in bounds.
std::string WithAddresses(std::string object, const CodeMap& map) {
  Elf64_Ehdr file;
  std::memcpy(&file, object.data(), sizeof(file));
  std::vector<Elf64_Shdr> sections(file.e_shnum);
  const size_t bytes = sections.size() * sizeof(Elf64_Shdr);
  std::memcpy(sections.data(), &object[file.e_shoff], bytes);
  const char* names = &object[sections.at(file.e_shstrndx).sh_offset];
  for (Elf64_Shdr& section : sections) {
    const auto loaded = map.sections.find(names + section.sh_name);
    if (loaded != map.sections.end() && section.sh_flags & SHF_ALLOC) {
      section.sh_addr = loaded->second;
    }
  }
  std::memcpy(&object[file.e_shoff], sections.data(), bytes);
  return object;
}

void TellDebugger(jit_actions_t action, jit_code_entry* entry) {
  __jit_debug_descriptor.action_flag = action;
  __jit_debug_descriptor.relevant_entry = entry;
  __jit_debug_register_code();
}

// Other compilers in the process may add to the same file, so each addition is one write. Anybody
// can make a file in /tmp, so one that is not plainly ours is left alone.
void AddToPerfMap(const CodeMap& map) {
  std::string lines;
  for (const auto& [name, address, bytes] : map.functions) {
    absl::StrAppend(&lines, absl::Hex(address), " ", absl::Hex(bytes), " tilejit:", name, "\n");
  }
  const int file =
      open(absl::StrCat("/tmp/perf-", getpid(), ".map").c_str(),
           O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, S_IRUSR | S_IWUSR);
  if (file < 0) return;
  if (struct stat about; fstat(file, &about) == 0 && S_ISREG(about.st_mode) &&
                         about.st_uid == geteuid() && about.st_nlink == 1) {
    [[maybe_unused]] const ssize_t written = write(file, lines.data(), lines.size());
  }
  close(file);
}

}  // namespace

CodeNames::CodeNames(absl::string_view object, const CodeMap& map)
    : object_(WithAddresses(std::string(object), map)), entry_(std::make_unique<jit_code_entry>()) {
  if (perf_map_wanted) AddToPerfMap(map);
  const std::lock_guard lock(list_mutex);
  jit_code_entry*& first = __jit_debug_descriptor.first_entry;
  *entry_ = {first, nullptr, object_.data(), object_.size()};
  if (first != nullptr) first->prev_entry = entry_.get();
  first = entry_.get();
  TellDebugger(JIT_REGISTER_FN, entry_.get());
}

CodeNames::~CodeNames() {
  const std::lock_guard lock(list_mutex);
  jit_code_entry* const before = entry_->prev_entry;
  jit_code_entry* const after = entry_->next_entry;
  (before ? before->next_entry : __jit_debug_descriptor.first_entry) = after;
  if (after != nullptr) after->prev_entry = before;
  TellDebugger(JIT_UNREGISTER_FN, entry_.get());
}

void StartPerfMap() { perf_map_wanted = true; }

}  // namespace tilejit::cpu
