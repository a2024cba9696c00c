#include <iostream>
#include <string_view>

#include "benchmarks/benchmarks.h"

int main(int argc, char** argv) {
  const std::string_view only = argc > 1 ? argv[1] : "";
  if (argc > 2 || !(only.empty() || only == "experts" || only == "linear")) {
    std::cerr << "usage: ./dev bench [experts|linear]\n";
    return 2;
  }
  // Experts goes first: it reads the process's peak memory.
  absl::Status status = only == "linear" ? absl::OkStatus() : tilejit::bench::Experts();
  if (status.ok() && only != "experts") status = tilejit::bench::Linear();
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
