#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

struct jit_code_entry;

namespace tilejit::cpu {

// Where an object's parts were loaded.
struct CodeMap {
  struct Function {
    std::string name;
    uint64_t address;
    uint64_t bytes;
  };
  std::map<std::string, uint64_t> sections;
  std::vector<Function> functions;
};

// While this lives, gdb and lldb know the object's functions by name, in a core dump too.
class CodeNames {
 public:
  CodeNames(absl::string_view object, const CodeMap& map);
  CodeNames(const CodeNames&) = delete;
  CodeNames& operator=(const CodeNames&) = delete;
  ~CodeNames();

 private:
  std::string object_;  // With the addresses of its sections filled in.
  std::unique_ptr<jit_code_entry> entry_;
};

// From now on, names are also added to /tmp/perf-<pid>.map, where perf looks for them.
void StartPerfMap();

}  // namespace tilejit::cpu
