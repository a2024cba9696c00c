#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/strings/string_view.h"

#include "backends/ascend/program/expr.h"
#include "backends/ascend/program/instructions.h"
#include "backends/ascend/program/vocabulary.h"

// Ascend code with every decision made: addresses, layouts, flags. The checker proves it safe, the
// simulator runs it, and the C++ printer writes one statement for each of its own.
namespace tilejit::ascend {

enum class TileId : int {};
enum class VariableId : int {};

inline Expr ValueOf(VariableId id) { return Expr::Leaf(Expr::kVariable, static_cast<int>(id)); }

// Bytes of an on-chip buffer, with a type. Its expressions are evaluated where it is declared.
struct Tile {
  std::string name;
  Space space = Space::kUb;
  Type type = Type::kF32;
  int64_t rows = 0;  // The box.
  int64_t cols = 0;
  Layout layout = Layout::kND;
  Expr valid_rows;
  Expr valid_cols;
  bool compact = false;
  // A tile either owns its bytes, or is a view of some of an owner's: a row, the same bytes as
  // another type, a narrower valid shape. An owner's contents live from its declaration to its last
  // read, and no other owner may write over them meanwhile.
  std::optional<TileId> owner;
  Expr address;  // In bytes. An owner's is a constant; a view's counts from its owner's.

  int64_t bytes() const { return rows * cols * ByteSize(type); }
};

// Elements of one of the kernel's buffers. Offset and stride count elements of `type`.
struct GlobalView {
  Type type = Type::kF32;
  int buffer = 0;
  std::optional<Expr> slice;  // Exactly if the buffer is sliced.
  Expr offset;
  // Between rows, or between columns if kDN. If kZN, the columns of the whole matrix, and if kNZ
  // its rows. A scalar access has none.
  Expr stride;
  Layout layout = Layout::kND;

  bool is_fractal() const { return layout == Layout::kNZ || layout == Layout::kZN; }
};

using Operand = std::variant<TileId, GlobalView, Expr, float, Comparison, Rounding, Saturation>;

struct Instruction {
  Op op;
  std::vector<Operand> operands;  // One for each of Info(op).roles.

  TileId tile(int i) const { return std::get<TileId>(operands[i]); }
};

struct Statement;
using Block = std::vector<Statement>;

// A tile or a variable can be used from its declaration to the end of the enclosing block.
struct DeclareTile {
  TileId tile;
};

struct Let {
  VariableId variable;
  Expr value;
};

struct Assign {
  VariableId variable;  // A mutable one.
  Expr value;
};

// The bounds and the step, which is positive, are evaluated once. There may be no trip.
struct For {
  VariableId index;
  Expr begin;
  Expr end;
  Expr step;
  Block body;
};

struct If {
  Expr condition;
  Block then;
  Block otherwise;
};

// An element of a tile in UB, counted from the start of its box.
struct TileElement {
  TileId tile;
  Expr offset;
};

// An integer that the scalar pipe reads or writes. A write keeps the low bits.
using Place = std::variant<GlobalView, TileElement>;

struct Read {
  VariableId variable;
  Place place;
};

struct Write {
  Place place;
  Expr value;
};

// Writes back and empties the scalar unit's cache, which is coherent with nothing. One must come
// before a body's first scalar access to global memory, and one after its last scalar write.
struct Flush {};

struct Flag {
  Pipe from;
  Pipe to;
  int event;
  bool operator==(const Flag&) const = default;
};

// A flag is one bit: on every path, sets and waits alternate, and the kernel ends with it clear.
struct SetFlag {
  Flag flag;
};

struct WaitFlag {
  Flag flag;
};

struct Barrier {
  std::optional<Pipe> pipe;  // None: all of the core's pipes.
};

// Every core of the launch finishes all that it has issued, and waits until the others have. What
// they wrote to global memory can then be read. It stands outside all loops and branches, as often
// in the cube's body as in the vector cores'. It does not flush the scalar cache.
struct SyncAll {};

// Sets a signal, which is an i32 of a window with a cache line to itself, to the low bits of an
// epoch. It does not wait for earlier puts and gets.
struct Notify {
  GlobalView signal;
  Expr epoch;
};

// Waits until a signal of the rank's own window has reached an epoch, modulo 2^32. After `ticks` of
// the system counter it gives up: it sets the signal `report` to from + 1, and the core ends.
struct Await {
  GlobalView signal;
  Expr epoch;
  Expr from;  // The rank that sets the signal.
  Expr ticks;
  GlobalView report;
};

struct Statement {
  std::variant<DeclareTile, Let, Assign, For, If, Read, Write, Flush, SetFlag, WaitFlag, Barrier,
               SyncAll, Notify, Await, Instruction>
      what;
  int line = 0;  // In the text that it was parsed from.
};

struct Variable {
  std::string name;
  bool is_mutable = false;
};

// What one kind of core runs.
struct Body {
  // These make the name an identifier that no other in the body has, by appending a number.
  TileId AddTile(Tile tile);
  VariableId AddVariable(absl::string_view name, bool is_mutable = false);

  const Tile& operator[](TileId id) const { return tiles[static_cast<int>(id)]; }
  const Variable& operator[](VariableId id) const { return variables[static_cast<int>(id)]; }
  TileId OwnerOf(TileId id) const { return (*this)[id].owner.value_or(id); }

  std::vector<Tile> tiles;
  std::vector<Variable> variables;
  Block statements;
};

struct Parameter {
  std::string name;
  bool written = false;
  bool sliced = false;  // A table of pointers, as in Buffer.
  // Slice r is rank r's communication window, which only put, get, notify and await may reach.
  bool window = false;
};

// A ring of slots through which a cluster's cube passes accumulators to its vector cores, in order.
// On a2a3 it is in global memory: a pop copies a slot to `address`, and both cores must pop even a
// whole tile. On a5 it is in UB from `address` on, in the phases that use it, and a whole tile goes
// to sub-block 0 alone. A pop there moves its tile to the slot, so with several it has no views.
struct Handover {
  Split split = Split::kNone;
  int64_t slot_bytes = 0;  // Enough for the box of a pushed tile; on a5, for one core's part of it.
  int64_t address = 0;     // Of every popped tile.
  int slots = 1;
};

// Names are identifiers, and those of buffers and symbols differ from each other.
struct Kernel {
  const std::optional<Body>& body(Core core) const { return core == Core::kCube ? cube : vector; }

  std::string name;
  std::vector<Parameter> buffers;    // As in LaunchRequest.
  std::vector<std::string> symbols;  // Likewise.
  std::optional<Handover> handover;
  std::optional<Body> cube;
  std::optional<Body> vector;
};

struct Program {
  Chip chip = Chip::kA2A3;
  std::vector<Kernel> kernels;
};

// Whether it is a put, a get, a notify or an await.
bool ReachesWindows(const Statement& statement);

// The pipe that runs an instruction, whether or not the allow-list has it.
Pipe PipeOf(Chip chip, const Body& body, const Instruction& instruction);

// The operands of any instruction of Form::kMatmul.
struct CubeOperands {
  explicit CubeOperands(const Instruction& instruction);

  TileId result, left, right;
  std::optional<TileId> addend, bias, left_scale, right_scale;
};

// The type that the allow-list judges an instruction by, which is also that of its scalar operand.
Type DataType(const Body& body, const Instruction& instruction);

}  // namespace tilejit::ascend
