#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/math/scalar_op.h"
#include "ir/plan/plan.h"
#include "ir/types/dim.h"
#include "ir/types/dtype.h"

// The IR that every compiled target shares: structured SSA code over two-dimensional tiles. A
// kernel's body is what one task of its grid does. A value is an index (a 64-bit integer) or a
// tile, and never changes.
namespace tilejit::ir::tile {

// Into Kernel::values. Unlike an Index, it is never a constant.
enum class Value : int {};

// An integer operand.
class Index {
 public:
  Index(int64_t constant = 0) : item_(constant) {}  // Implicit, both of them.
  Index(Value value) : item_(value) {}

  std::optional<int64_t> constant() const { return Get<int64_t>(); }
  std::optional<Value> value() const { return Get<Value>(); }
  bool operator==(const Index&) const = default;

 private:
  template <typename T>
  std::optional<T> Get() const {
    const T* item = std::get_if<T>(&item_);
    return item ? std::optional(*item) : std::nullopt;
  }

  std::variant<int64_t, Value> item_;
};

// On Ascend these are UB, L1, L0A, L0B and L0C. On a CPU all are per-task scratch.
enum class Space : uint8_t { kVec, kMat, kLeft, kRight, kAcc };

enum class Layout : uint8_t {
  kRowMajor,
  kColumnMajor,
  kPanels,  // Strips as wide as a CPU microkernel, each row-major.
  kNz,      // Ascend's fractal layouts.
  kZn,
  kZz,
};

// Lanes outside the valid extents are undefined, and no op reads or writes memory for them.
// There is no compact flag: see pitch.h.
struct TileType {
  DType dtype;
  int64_t rows;  // The box.
  int64_t cols;
  Index valid_rows;
  Index valid_cols;
  Space space;
  Layout layout;
  bool operator==(const TileType&) const = default;
};

// Rows that cover two axes of a tensor, such as the heads of several queries. Row r is
// (r / rows) * stride + (r % rows) * row_stride from the first.
struct RowRuns {
  Index rows;  // A positive constant.
  Index stride;
};

// Element (r, c) is at offset + r * row_stride + c * col_stride, in elements of the buffer.
struct Address {
  int buffer;
  Index offset;
  Index row_stride;
  Index col_stride;
  std::optional<Index> slice;   // Which pointer of a sliced buffer.
  std::optional<RowRuns> runs;  // Only for a plain vec or left tile.
};

// The scales of a quantized tile, where they are not in its own bytes. Element (r, c) of the tile
// takes element ((first_row + r) / rows, (first_col + c) / cols) of `from`.
struct BlockScales {
  Address from;
  DType dtype;  // A float; or e8m0 or e4m3, from a u8 buffer.
  Index rows;   // Positive constants.
  Index cols;
  Index first_row;
  Index first_col;
  std::optional<Address> zeros;  // Zero points, which are found like the scales.
};

// How an Mma quantizes its left operand: for this weight format, and with this Mma::quantize.
struct Quantizing {
  DType format;
  Index block;
  bool operator==(const Quantizing&) const = default;
};

// The blocks of a packed tile. Its address gives only their corners, and each holds its `cols`
// columns one after another, as `rows` adjacent elements. Those of a quantized type are its words,
// as Packing says.
struct PackedBlocks {
  Index rows;  // Positive constants.
  Index cols;
};

struct Op;
using Region = std::vector<Op>;

namespace op {

// A run-time size or stride. Never negative.
struct Symbol {
  Value result;
  int index;
};

// This task's part of a grid axis: `size`, from 1 to the step, elements from `start` on. On an axis
// with groups, `start` is the task's number and `size` is 1.
struct Block {
  Value start;
  Value size;
  int axis;
};

// On indices. A comparison gives 0 or 1, a divisor is a positive constant, and kCast copies.
struct Arith {
  Value result;
  ScalarOp op;
  std::vector<Index> operands;
};

// One integer of a buffer. Within a task, a read sees the writes before it.
struct Read {
  Value result;
  int buffer;
  Index offset;
};
struct Write {
  int buffer;
  Index offset;
  Index value;
};

// An index or a tile that one trip hands to the next. All four have one type, so a tile's extents
// are defined before the loop.
struct Carry {
  Value init;
  Value inside;  // In the body: init, then the previous trip's `next`.
  Value next;
  Value result;  // The carry's value after the loop.
};

// Cuts [begin, end) into pieces of `step`: `size` is min(step, end - start). May make no trip.
struct For {
  Value start;
  Value size;
  Index begin;
  Index end;
  int64_t step;
  std::vector<Carry> carries;
  Region body;
};

// Runs the body if the condition is not 0.
struct If {
  Index condition;
  Region body;
};

// With `ids`, an i32 tile that broadcasts to the result, each element's address grows by
// id * id_stride. A negative id gives zero and reads nothing.
// With `format`, the address is of a weight format's bytes, in lines of whole blocks and activation
// groups. A vec tile's lines are its rows, which are decoded to f32. A right tile's are its
// columns, and it has the format as its type. An MX operand is staged as a mat tile of that type,
// with its scales; its lines are its rows if it is nz. A packed tile is whole blocks, and is not
// for the vector unit.
struct Load {
  Value result;
  Address from;
  std::optional<Value> ids;
  Index id_stride;
  std::optional<DType> format;
  std::optional<BlockScales> scales;
  std::optional<PackedBlocks> packed;
  // If set, a positive constant: the ids are below it, and any id that is would read a real
  // element.
  std::optional<Index> id_limit;
  // If set, a left tile is read from the bytes that a Store with the same field wrote. Only an
  // Mma that quantizes it so may use it.
  std::optional<Quantizing> quantized_for;
};

// From a vec tile or an accumulator, of the buffer's type. MX elements go to a u8 buffer.
struct Store {
  Address to;
  Value tile;
  // Where this is not 0, an accumulator is added to what the task has stored there before.
  std::optional<Index> adds;
  // If set, each row of a left tile is stored as an Mma would quantize it,
  // as bytes in the target's own order.
  std::optional<Quantizing> quantized_for;
};

// An index is cast to the tile's type; a float needs an f32 tile. An accumulator takes only 0.
struct Splat {
  Value result;
  std::variant<Index, float> value;
};

// One row or one column of i32: start, start + 1, ...
struct Iota {
  Value result;
  Index start;
};

// Repeats a tile along each axis on which its box is 1.
struct Broadcast {
  Value result;
  Value tile;
};

// The same box and bytes, with smaller valid extents.
struct Narrow {
  Value result;
  Value tile;
};

// On vec tiles of equal boxes and extents. bf16 that are values of an MX element type can be cast
// to it, to be stored.
struct Map {
  Value result;
  ScalarOp op;
  std::vector<Value> operands;
};

// Replaces each i32 by an entry of the table, whose size is a power of two. Indices wrap.
struct Lookup {
  Value result;
  Value tile;
  std::vector<int32_t> table;
};

// Each row to one column, by kAdd, kMax or kMin. Needs at least one valid column.
struct Reduce {
  Value result;
  ScalarOp op;
  Value tile;
};

// The greatest (kMax) or least (kMin) of a column of i32, as an index. Needs at least one valid
// row.
struct Collapse {
  Value result;
  ScalarOp op;
  Value tile;
};

// The running sums along each row, added in any order.
struct Scan {
  Value result;
  Value tile;
};

// The positions that put each row of i32 in ascending order, and equal ones in theirs. All the
// columns are valid.
struct Argsort {
  Value result;
  Value tile;
};

// acc [m, n] + left [m, k] x right [k, n]. The result takes the place of `acc`, which is used by
// nothing afterwards. Floats accumulate in f32, integers in i32. Against floats, an integer `right`
// is converted to f32.
struct Mma {
  Value result;
  Value acc;
  Value left;
  Value right;
  // If set, each so many columns of `left` are first rounded to i8 and a scale.
  std::optional<Index> quantize;
};

// The same elements in another space or layout.
struct Move {
  Value result;
  Value tile;
  // If set, a left operand takes only its own columns of a mat tile, from this one on.
  std::optional<Index> first_col;
};

}  // namespace op

struct Op {
  std::variant<op::Symbol, op::Block, op::Arith, op::Read, op::Write, op::For, op::If, op::Load,
               op::Store, op::Splat, op::Iota, op::Broadcast, op::Narrow, op::Map, op::Lookup,
               op::Reduce, op::Collapse, op::Scan, op::Argsort, op::Mma, op::Move>
      kind;
  int line = 0;  // In the text that it was parsed from.

  template <typename Kind>
  const Kind* As() const {
    return std::get_if<Kind>(&kind);
  }
};

// Tile loads read only kIn buffers and tile stores write only kOut ones, so a back end may reorder
// them freely. Scalar ops may use any.
enum class Access : uint8_t { kIn, kOut, kInOut };

struct BufferDecl {
  std::string name;
  DType dtype;
  Access access;
  bool sliced = false;
};

struct Kernel {
  std::string name;
  std::vector<BufferDecl> buffers;
  std::vector<GridAxis> grid;  // The last axis runs fastest.
  // The type of each value; none for an index.
  std::vector<std::optional<TileType>> values;
  Region body;

  bool IsTile(Value value) const { return values[static_cast<int>(value)].has_value(); }
  const TileType& type(Value value) const { return *values[static_cast<int>(value)]; }
};

struct Module {
  std::string target;
  std::vector<std::string> symbols;
  std::vector<Kernel> kernels;
};

// One T for each value of a kernel.
template <typename T>
class ValueMap {
 public:
  explicit ValueMap(const Kernel& kernel) : items_(kernel.values.size()) {}
  T& operator[](Value value) { return items_[static_cast<int>(value)]; }
  const T& operator[](Value value) const { return items_[static_cast<int>(value)]; }

 private:
  std::vector<T> items_;
};

// The loop's or the branch's body, if the op has one.
const Region* BodyOf(const Op& op);
// The tiles that the op itself reads. For a loop, those are its carries' first values.
std::vector<Value> TileOperands(const Kernel& kernel, const Op& op);

}  // namespace tilejit::ir::tile
