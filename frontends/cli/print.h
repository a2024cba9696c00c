#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace tilejit::cli {

// "tilejit: <kind>: <message>" on standard error. A message may quote a file, so its control
// characters are shown as escapes.
void PrintMessage(absl::string_view kind, absl::string_view message);

using Table = std::vector<std::vector<std::string>>;
// Prints in columns, on standard output.
void PrintTable(const Table& table);

// "0.0123 ms", "12.3 ms", "1234 ms".
std::string Milliseconds(double ms);
// "1 call", "2 calls".
std::string Count(int64_t count, absl::string_view noun);

// A JSON object of scalars, in the order of adding.
class JsonObject {
 public:
  void AddText(absl::string_view key, absl::string_view text);
  void AddCount(absl::string_view key, int64_t count);
  void AddNumber(absl::string_view key, double number);  // null unless it is finite.
  std::string ToString() const;

 private:
  void Add(absl::string_view key, absl::string_view json);

  std::vector<std::string> members_;
};

}  // namespace tilejit::cli
