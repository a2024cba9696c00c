// Stands in for CANN's ccec and ld.lld, by the name that it is run under. It insists on the options
// that the real ones need, and has the host's compiler build the kernel over our own PTO header.
//
// An object is a line "<entry> <bytes>" and then a shared library. A binary is kBinaryMagic and
// then its objects. Files beside the program make it misbehave: see CannFolder.

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "tests/backends/ascend/card/stand_in/control.h"

namespace {

using Arguments = std::vector<std::string>;

std::string Contents(const std::string& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

[[noreturn]] void Reject(const std::string& why) {
  std::cerr << "stand-in: error: " << why << "\n";
  std::exit(1);
}

// Removes these adjacent arguments.
void Take(Arguments& arguments, const Arguments& wanted) {
  const auto found = std::ranges::search(arguments, wanted);
  if (found.empty()) Reject("the option " + wanted.back() + " is missing");
  arguments.erase(found.begin(), found.end());
}

// Removes the first argument that starts so, and returns the rest of it.
std::string TakeStarting(Arguments& arguments, const std::string& start) {
  const auto found =
      std::ranges::find_if(arguments, [&](const auto& one) { return one.starts_with(start); });
  if (found == arguments.end()) Reject("no option starts with " + start);
  const std::string rest = found->substr(start.size());
  arguments.erase(found);
  return rest;
}

std::string TakeOutput(Arguments& arguments) {
  const auto found = std::ranges::find(arguments, "-o");
  if (arguments.end() - found < 2) Reject("there is no output");
  std::string output = std::move(found[1]);
  arguments.erase(found, found + 2);
  return output;
}

bool Succeeds(Arguments command) {
  std::vector<char*> argv;
  for (std::string& word : command) argv.push_back(word.data());
  argv.push_back(nullptr);
  pid_t child;
  int status = 1;
  return posix_spawn(&child, argv[0], nullptr, nullptr, argv.data(), environ) == 0 &&
         waitpid(child, &status, 0) == child && status == 0;
}

int Compile(Arguments arguments) {
  for (const char* option : {"-c", "-O3", "-std=c++17", "--cce-aicore-only"}) {
    Take(arguments, {option});
  }
  Take(arguments, {"-x", "cce"});
  for (const char* option :
       {"stack-size=0x8000", "function-stack-size=0x8000", "record-overflow=false",
        "addr-transform", "dcci-insert-for-scalar=false"}) {
    Take(arguments, {"-mllvm", std::string("-cce-aicore-") + option});
  }
  const std::string arch = TakeStarting(arguments, "--cce-aicore-arch=");
  const bool a5 = arch.starts_with("dav-c310-"), cube = arch.ends_with("-cube");
  if ((!a5 && !arch.starts_with("dav-c220-")) || (!cube && !arch.ends_with("-vec"))) {
    Reject("unknown architecture " + arch);
  }
  if (a5) Take(arguments, {"-mllvm", "-cce-vf-aa-between-iters=true"});
  const std::string base = a5 ? "-DREGISTER_BASE" : "-DMEMORY_BASE";
  Take(arguments, {base});
  if (a5) std::erase(arguments, "-DTILEJIT_LIBRARY_CREDITS");  // The simulator keeps the credits.
  const std::string rename = TakeStarting(arguments, "-D");
  const std::string entry = rename.substr(rename.find('=') + 1);
  if (a5 && entry.find("_mix_") != std::string::npos)
    Take(arguments, {"-mllvm", "-cce-dyn-kernel-stack-size=false"});
  const std::string include = TakeStarting(arguments, "-I");
  Take(arguments, {"-I" + include + "/pto"});
  const std::string output = TakeOutput(arguments);
  if (arguments.size() != 1) Reject("expected one source, and no other option");

  std::ofstream(output + ".cc")
      << "#include \"" << arguments[0] << "\"\n"
      << "using Entry = stand_in::Entry<tilejit_kernels::" << entry << ">;\n"
      << "extern \"C\" __global__ const stand_in::EntryInfo entry_info = {\"" << arch
      << "\", Entry::kParameters, Entry::Call};\n";
  if (!Succeeds({STAND_IN_HOST_COMPILER,
                 "-std=c++17",
                 "-O0",
                 "-pipe",
                 "-shared",
                 "-fPIC",
                 "-nostdlib",
                 "-fno-exceptions",
                 "-fno-rtti",
                 "-fvisibility=hidden",
                 "-s",
                 "-fno-asynchronous-unwind-tables",
                 "-Wl,--build-id=none",
                 base,
                 cube ? "-D__DAV_CUBE__" : "-D__DAV_VEC__",
                 "-D" + rename,
                 "-I" + include,
                 "-o",
                 output + ".so",
                 output + ".cc"})) {
    return 1;
  }
  const std::string library = Contents(output + ".so");
  std::ofstream(output, std::ios::binary) << entry << " " << library.size() << "\n" << library;
  return 0;
}

int Link(Arguments arguments) {
  Take(arguments, {"-m", "aicorelinux"});
  for (const char* option : {"-Ttext=0", "-static", "-n"}) Take(arguments, {option});
  std::ofstream binary(TakeOutput(arguments), std::ios::binary);
  binary << stand_in::kBinaryMagic;
  for (const std::string& object : arguments) {
    if (!std::filesystem::exists(object)) Reject("cannot open " + object);
    binary << Contents(object);
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  const std::filesystem::path self = argv[0], folder = self.parent_path();
  const Arguments arguments(argv + 1, argv + argc);
  if (arguments == Arguments{"--version"}) {
    std::cout << "stand-in " << self.filename().string() << " " << Contents(folder / "version")
              << "\nInstalledDir: " << folder.string() << "\n";
    return 0;
  }
  if (self.filename() != "ccec") return Link(arguments);
  if (std::filesystem::exists(folder / "hang")) {
    std::ofstream(folder / "hang") << getpid();
    pause();
  }
  if (std::filesystem::remove(folder / "kill")) raise(SIGKILL);
  std::ofstream(folder / "compiled", std::ios::app) << arguments.back() << "\n";
  return Compile(arguments);
}
