#pragma once

#include <map>
#include <string>

#include "absl/strings/string_view.h"

#include "backends/ascend/program/program.h"

// PTO IR's types.
namespace tilejit::ascend {

absl::string_view IrElementType(Type type);
// For an integer type: the one of its width that arithmetic takes, which has no sign.
std::string IrSignlessType(Type type);
std::string IrPointerType(absl::string_view element);
// An extent in a type: the number, or ? if it is known only at run time.
std::string IrExtent(const Expr& extent);

// A tile's type is long, and every instruction repeats it. So a file gives each a short name.
class IrTileTypes {
 public:
  // The extents of `tile` are printed as they are.
  std::string NameOf(const Tile& tile);
  const std::string& definitions() const { return definitions_; }

 private:
  std::map<std::string, std::string> names_;  // By type.
  std::map<std::string, int> stems_;          // How many names start so.
  std::string definitions_;
};

}  // namespace tilejit::ascend
