#include "backends/ascend/pto/ir_types.h"

#include "absl/strings/str_cat.h"

namespace tilejit::ascend {
namespace {

std::string TileBufferType(const Tile& tile) {
  // The layout tells the two buffers of scales apart.
  constexpr auto kSpaces =
      WordList("vec", "mat", "left", "right", "acc", "bias", "scaling", "scaling");
  constexpr auto kLayouts = WordList(
      "", ", blayout=col_major", ", blayout=col_major, slayout=row_major", ", slayout=col_major",
      ", slayout=row_major", ", blayout=col_major, slayout=col_major");
  static_assert(kSpaces.size() == kCount<Space> && kLayouts.size() == kCount<Layout>);
  std::string type = absl::StrCat("!pto.tile_buf<", kSpaces[static_cast<int>(tile.space)], ", ",
                                  tile.rows, "x", tile.cols, "x", IrElementType(tile.type));
  if (tile.valid_rows != tile.rows || tile.valid_cols != tile.cols) {
    absl::StrAppend(&type, ", valid=", IrExtent(tile.valid_rows), "x", IrExtent(tile.valid_cols));
  }
  const bool scales = tile.space != Space::kUb && tile.type == Type::kE8M0;
  return absl::StrCat(type, kLayouts[static_cast<int>(tile.layout)],
                      tile.space == Space::kAcc ? ", fractal=1024" : "",
                      scales ? ", fractal=32" : "", tile.compact ? ", compact=1" : "", ">");
}

}  // namespace

absl::string_view IrElementType(Type type) {
  constexpr auto kTypes = WordList("ui8", "i8", "ui16", "i16", "ui32", "i32", "i64", "f16", "bf16",
                                   "f32", "f8E4M3FN", "f8E5M2", "!pto.f8E8M0", "!pto.f4E2M1x2");
  static_assert(kTypes.size() == kCount<Type>);
  return kTypes[static_cast<int>(type)];
}

std::string IrSignlessType(Type type) { return absl::StrCat("i", 8 * ByteSize(type)); }

std::string IrPointerType(absl::string_view element) {
  return absl::StrCat("!pto.ptr<", element, ">");
}

std::string IrExtent(const Expr& extent) {
  return extent.constant() ? absl::StrCat(extent.value) : "?";
}

std::string IrTileTypes::NameOf(const Tile& tile) {
  const auto [known, is_new] = names_.try_emplace(TileBufferType(tile));
  auto& [type, name] = *known;
  if (is_new) {
    name =
        absl::StrCat("!", Name(tile.space), "_", Name(tile.type), "_", tile.rows, "x", tile.cols);
    if (const int earlier = stems_[name]++) absl::StrAppend(&name, "_", earlier);
    absl::StrAppend(&definitions_, name, " = ", type, "\n");
  }
  return name;
}

}  // namespace tilejit::ascend
