#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

#include "backends/ascend/program/program.h"

// What a program may ask of each chip. Whatever is not listed is refused, including some things
// that the vendor's headers accept. No entry has run on a device.
namespace tilejit::ascend {

// The limit on m, k and n, on the rows of a tile in UB, and on a stored accumulator's columns.
inline constexpr int64_t kMaxExtent = 4095;

// The limit on the global stride, in elements, of a transfer of several lines to or from `space`.
int64_t MaxStride(Chip chip, Space space, Type type);

// `type` is that of the instruction's data: of a matmul's or a comparison's operands, not of its
// result. A conversion is judged by AllowsConversion.
bool Allows(Chip chip, Op op, Type type);
bool AllowsComparison(Chip chip, Type type, Comparison comparison);
bool AllowsConversion(Chip chip, Type from, Type to, Rounding rounding, Saturation saturation);
// Whether every valid element of the tile would be written.
bool AllowsFill(Chip chip, const Tile& tile);
// Whether a vector instruction can step from row to row of this operand.
bool AllowsPitch(Chip chip, Op op, const Tile& tile);
// As an accumulator is stored or moved. Narrowing rounds to nearest even.
bool AllowsDrain(Type accumulator, Type to);
// Whether the two sides of a matmul may have these types together.
bool AllowsOperands(Type left, Type right);
Type AccumulatorType(Type operand);

// One end of a transfer. Global memory has no space, and is row-major or column-major.
struct Endpoint {
  std::optional<Space> space;
  Layout layout;
  bool operator==(const Endpoint&) const = default;
};

// As in "l1 nz".
std::string Describe(Endpoint end);

// The pipe that carries a load, store, extract or move, or nothing if the chip has no such path.
std::optional<Pipe> FindPath(Chip chip, Op op, Endpoint from, Endpoint to);

// The types that Allows accepts, as in "i16 i32 f16 f32".
std::string AllowedTypes(Chip chip, Op op);
// All of the above, as Markdown tables.
std::string SupportTables();

}  // namespace tilejit::ascend
