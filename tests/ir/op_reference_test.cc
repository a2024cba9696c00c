#include <cstdlib>
#include <fstream>
#include <sstream>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"

#include "ir/ops/op_table.h"

namespace tilejit::ir {
namespace {

constexpr char kPage[] = TILEJIT_SOURCE_DIR "/docs/ops.md";
constexpr char kMarker[] = "<!-- The rest of this page is generated from the op table. -->\n";

std::string Tables() {
  std::string text;
  for (const OpGroup& group : OpTable()) {
    absl::StrAppend(&text, "\n## ", group.title, "\n\n| Op | Meaning |\n|---|---|\n");
    for (const OpDef& op : group.ops) {
      absl::StrAppend(&text, "| `", Signature(op), "`",
                      op.symbol.empty() ? "" : absl::StrCat(", `", op.symbol, "`"), " | ", op.doc,
                      " |\n");
    }
  }
  return text;
}

TEST(OpReference, IsWhatTheOpTableSays) {
  std::stringstream page;
  page << std::ifstream(kPage).rdbuf();
  const size_t marker = page.str().find(kMarker);
  ASSERT_NE(marker, std::string::npos);
  const std::string current = absl::StrCat(page.str().substr(0, marker), kMarker, Tables());
  if (std::getenv("TILEJIT_UPDATE_DOCS")) std::ofstream(kPage) << current;
  EXPECT_EQ(page.str(), current) << "run this test with TILEJIT_UPDATE_DOCS=1 to rewrite the page";
}

}  // namespace
}  // namespace tilejit::ir
