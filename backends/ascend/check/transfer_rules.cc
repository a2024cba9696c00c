// The rules of loads, stores, copies, matmuls and hand-overs.

#include <algorithm>
#include <numeric>

#include "backends/ascend/check/scope.h"
#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/program/chip.h"

namespace tilejit::ascend::check {
namespace {

constexpr int64_t kBiasRowBytes = 64;
constexpr int64_t kScaleBlock = 32;

Endpoint EndOf(const PlacedTile& tile) { return {tile->space, tile->layout}; }
Endpoint EndOf(const GlobalView& view) { return {std::nullopt, view.layout}; }

bool RequirePath(Scope& scope, Op op, Endpoint from, Type from_type, Endpoint to, Type to_type) {
  scope.Require(FindPath(scope.chip(), op, from, to).has_value(), Name(scope.chip()), " cannot ",
                Info(op).name, " from ", Describe(from), " to ", Describe(to),
                "; use a path of the support table");
  if (from.space == Space::kAcc) {
    scope.Require(AllowsDrain(from_type, to_type) && (!to.space || ByteSize(to_type) == 2),
                  "an accumulator of ", Name(from_type), " cannot leave as ", Name(to_type),
                  " on this path; store it as it is, and convert on a vector core");
  } else {
    // The library counts the extents of these two in ways of their own.
    const bool exact = (from.space && to.space) || std::max(from_type, to_type) >= Type::kE8M0;
    scope.Require(exact ? from_type == to_type : ByteSize(from_type) == ByteSize(to_type),
                  "a transfer cannot turn ", Name(from_type), " into ", Name(to_type),
                  "; use one type, and convert in ub");
  }
  return scope.status().ok();
}

// What stands in for an accumulator's box when `reader` works out its pitch.
Extents ReaderPitches(Chip chip, Op reader, const PlacedTile& tile) {
  if (reader == Op::kMove || reader == Op::kExtract) return tile.box();
  const bool straight_to_ub = reader == Op::kPush && chip == Chip::kA5;
  return (straight_to_ub ? !tile->valid_rows.constant() : tile->compact) ? tile.valid : tile.box();
}

void CheckStride(Scope& scope, const PlacedTile& tile, const GlobalView& view) {
  const bool by_rows = view.layout == Layout::kND;
  if (scope.AtMost(by_rows ? tile.valid.rows : tile.valid.cols, 1)) return;
  const Value stride = scope.Evaluate(view.stride);
  const int64_t limit = MaxStride(scope.chip(), tile->space, view.type);
  scope.Require(scope.AtMost(stride, limit), "the stride may be ", scope.Text(stride), ", and ",
                Name(scope.chip()), " takes ", limit, "; test it, or move one line at a time");
  const Value& length = by_rows ? tile.valid.cols : tile.valid.rows;
  scope.Require(tile->space != Space::kUb || scope.AtMost(length, stride), "lines of ",
                scope.Text(length), " at a stride of ", scope.Text(stride),
                " may overlap, and a transfer takes no negative gap; move one line at a time");
}

void CheckFractals(Scope& scope, const PlacedTile& tile, const GlobalView& view) {
  scope.Require(ValuesIn(tile->type) == 1, "no fractals of ", Name(tile->type),
                " are loaded; load it as dn");
  const Value lines = scope.Evaluate(view.stride);
  const auto [rows, cols] = tile.Fractal();
  scope.Require(scope.Multiple(tile.valid.rows, rows) && scope.Multiple(tile.valid.cols, cols),
                "fractals of [", rows, ", ", cols, "] are loaded whole; round the valid shape up");
  // The instruction holds the gap between strips in 16 bits.
  constexpr int64_t kMostLines = 65535;
  const bool by_rows = view.layout == Layout::kNZ;
  scope.Require(scope.Multiple(lines, kFractal) && scope.AtMost(lines, kMostLines) &&
                    scope.AtMost(by_rows ? tile.valid.rows : tile.valid.cols, lines),
                "the matrix may have ", scope.Text(lines), by_rows ? " rows" : " columns",
                "; give it a multiple of ", kFractal, " from the tile's up to ", kMostLines);
}

void RequireFewRows(Scope& scope, const PlacedTile& tile) {
  const int64_t lines = tile->layout == Layout::kND ? tile->rows : tile->cols;
  scope.Require(lines <= kMaxExtent, tile->name, " has ", lines, " lines, and a transfer takes ",
                kMaxExtent, "; use a smaller tile");
}

void CheckLoad(Scope& scope, Op op, const PlacedTile& tile, const GlobalView& view, Step& step) {
  if (!RequirePath(scope, op, EndOf(view), view.type, EndOf(tile), tile->type)) return;
  scope.TouchGlobal(step, view, /*writes=*/false);
  (view.is_fractal() ? CheckFractals : CheckStride)(scope, tile, view);
  if (tile->space == Space::kUb) {
    RequireFewRows(scope, tile);
    return scope.Touch(step, tile, tile.valid, /*writes=*/true);
  }
  const bool scales = tile->layout == Layout::kZZ || tile->layout == Layout::kNN;
  scope.Require(scales == (tile->type == Type::kE8M0) && ByteSize(tile->type) <= 4, "l1 takes no ",
                Name(tile->type), " as ", Name(tile->layout),
                "; zz and nn are for e8m0 scales alone");
  const Value& along_k = tile->layout == Layout::kZZ ? tile.valid.cols : tile.valid.rows;
  scope.Require(!scales || scope.Multiple(along_k, 2),
                "scales are loaded in pairs, and an odd one is dropped; pad k to a multiple of 64");
  scope.Require(tile->layout != Layout::kND || tile->rows == 1,
                "a row-major tile in l1 is a bias; give it one row, or make it nz");
  scope.TouchPacked(step, tile, tile.box(), tile.valid, /*writes=*/true);
}

void CheckStore(Scope& scope, Op op, const GlobalView& view, const PlacedTile& tile, Step& step) {
  if (!RequirePath(scope, op, EndOf(tile), tile->type, EndOf(view), view.type)) return;
  scope.TouchGlobal(step, view, /*writes=*/true);
  step.global->adds = op == Op::kStoreAdd;
  scope.Require(op != Op::kStoreAdd || view.type == tile->type, "a sum that is added to ",
                Name(view.type), " is rounded each time; keep it as ", Name(tile->type));
  RequireFewRows(scope, tile);
  if (tile->space == Space::kUb) {
    CheckStride(scope, tile, view);
    return scope.Touch(step, tile, tile.valid, /*writes=*/false);
  }
  scope.TouchPacked(step, tile, ReaderPitches(scope.chip(), Op::kStore, tile), tile.valid,
                    /*writes=*/false);
}

// Returns where the window starts.
Extents CheckWindow(Scope& scope, const Instruction& copy, const PlacedTile& to,
                    const PlacedTile& from) {
  // A copy that changes the order within fractals works on square blocks.
  const auto [from_rows, from_cols] = from.Fractal();
  const bool turns = from->layout == Layout::kNZ && to->layout == Layout::kZN;
  scope.Require(!turns || ValuesIn(from->type) == 1,
                "the values of a byte must be neighbours along k; load the right operand as dn");
  const int64_t square = std::max(from_rows, from_cols);
  const int64_t rows = turns ? square : from_rows, cols = turns ? square : from_cols;
  scope.Require(
      !turns ||
          (std::gcd(std::gcd(from->rows, from->cols), std::gcd(to->rows, to->cols)) % square) == 0,
      "a copy from nz to zn needs boxes that are multiples of ", square, "; round them up");
  if (copy.op == Op::kMove) {
    scope.Require(to.box() == from.box(), "a move needs equal boxes; use extract");
    return {};
  }
  const Extents origin{scope.Evaluate(std::get<Expr>(copy.operands[2])),
                       scope.Evaluate(std::get<Expr>(copy.operands[3]))};
  scope.Require(scope.Multiple(origin.rows, rows) && scope.Multiple(origin.cols, cols),
                "the window is not known to start at a multiple of [", rows, ", ", cols,
                "]; align it");
  scope.Require(
      scope.AtMost(0, origin.rows) && scope.AtMost(origin.rows + to->rows, from->rows) &&
          scope.AtMost(0, origin.cols) && scope.AtMost(origin.cols + to->cols, from->cols),
      "the box of ", to->name, " at [", scope.Text(origin.rows), ", ", scope.Text(origin.cols),
      "] may leave that of ", from->name, "; keep the whole box inside");
  return origin;
}

void CheckCopy(Scope& scope, const Instruction& copy, Step& step) {
  const PlacedTile &to = scope[copy.tile(0)], &from = scope[copy.tile(1)];
  if (!RequirePath(scope, copy.op, EndOf(from), from->type, EndOf(to), to->type)) return;
  if (to->space == Space::kUb) return CheckVector(scope, copy, step);
  scope.Require(to->space != Space::kBias || (to->rows == 1 && to->bytes() % kBiasRowBytes == 0),
                "a bias is one row of a multiple of ", kBiasRowBytes, " bytes; round it up");
  const Extents origin = CheckWindow(scope, copy, to, from);
  if (from->space == Space::kAcc) {
    const Extents& moved = copy.op == Op::kMove ? from.valid : to.valid;
    scope.TouchPacked(step, from, ReaderPitches(scope.chip(), copy.op, from),
                      {origin.rows + moved.rows, origin.cols + moved.cols}, /*writes=*/false);
    return scope.TouchPacked(step, to, to.box(), moved, /*writes=*/true);
  }
  scope.TouchPacked(step, from, from.box(), from.box(), /*writes=*/false);
  scope.TouchPacked(step, to, to->compact ? to.valid : to.box(), to.valid, /*writes=*/true);
}

void RequireKind(Scope& scope, const PlacedTile& tile, Space space, Type type) {
  scope.Require(tile->space == space && tile->type == type, "the cube wants ", Name(type), " in ",
                Name(space), " where ", tile->name, " is; convert or move it first");
}

// `along_k` picks the extent that runs along k.
void CheckScales(Scope& scope, const PlacedTile& scales, Space space, const PlacedTile& operand,
                 Value Extents::* along_k, Step& step) {
  RequireKind(scope, scales, space, Type::kE8M0);
  scope.Require(scope.Equal(scales.address * 16, operand.address), "the cube looks for ",
                scales->name, " at 1/16 of the address of ", operand->name, "; put it there");
  Extents covered = scales.valid;
  const int64_t block = kScaleBlock / ValuesIn(operand->type);
  covered.*along_k = covered.*along_k * block;
  scope.Require(scope.Multiple(operand.valid.*along_k, 2 * block) &&
                    scope.Multiple(operand.box().*along_k, 2 * block) &&
                    scope.Equal(covered.rows, operand.valid.rows) &&
                    scope.Equal(covered.cols, operand.valid.cols),
                "k must be a multiple of 64, with one of ", scales->name,
                " for each 32; pad k, and match the valid shapes");
  scope.TouchPacked(step, scales, scales.valid, scales.valid, /*writes=*/false);
}

void CheckMatmulTypes(Scope& scope, const CubeOperands& matmul) {
  const Type left = scope[matmul.left]->type, right = scope[matmul.right]->type;
  RequireKind(scope, scope[matmul.left], Space::kLeft, left);
  RequireKind(scope, scope[matmul.right], Space::kRight,
              AllowsOperands(left, right) ? right : left);
  RequireKind(scope, scope[matmul.result], Space::kAcc, AccumulatorType(left));
  if (matmul.addend) {
    RequireKind(scope, scope[*matmul.addend], Space::kAcc, AccumulatorType(left));
  }
  if (matmul.bias) RequireKind(scope, scope[*matmul.bias], Space::kBias, AccumulatorType(left));
}

void CheckPush(Scope& scope, const PlacedTile& tile, Step& step) {
  const Handover& handover = *scope.kernel().handover;
  RequireKind(scope, tile, Space::kAcc, tile->type);
  const bool halved = scope.chip() == Chip::kA5 && handover.split != Split::kNone;
  const int64_t bytes = tile->bytes() / (halved ? kVectorCoresPerCluster : 1);
  scope.Require(bytes <= handover.slot_bytes, tile->name, " needs ", bytes,
                " bytes, and the slot has ", handover.slot_bytes, "; enlarge the slot");
  scope.Require(handover.split != Split::kRows || scope.Equal(tile.valid.rows, tile->rows),
                "the chips cut narrowed rows at different places; compute the whole box and narrow "
                "on the vector cores, or hand over the whole tile");
  scope.Require(handover.split != Split::kCols ||
                    (tile->cols % 32 == 0 && scope.Equal(tile.valid.cols, tile->cols)),
                "a split by columns needs all of them valid, and a multiple of 32; widen them");
  scope.TouchPacked(step, tile, ReaderPitches(scope.chip(), Op::kPush, tile), tile.valid,
                    /*writes=*/false);
}

void CheckPop(Scope& scope, const PlacedTile& tile, Step& step) {
  const int64_t address = scope.kernel().handover->address;
  scope.Require(tile->layout == Layout::kND && scope.Equal(tile.address, address),
                "a pop gives a row-major tile at address ", address, "; declare it so");
  scope.Touch(step, tile, tile.valid, /*writes=*/true);
}

}  // namespace

void CheckTransfer(Scope& scope, const Instruction& instruction, Step& step) {
  const std::vector<Operand>& operands = instruction.operands;
  const Op op = instruction.op;
  if (Info(op).form == Form::kLoad) {
    CheckLoad(scope, op, scope[instruction.tile(0)], std::get<GlobalView>(operands[1]), step);
  } else if (Info(op).form == Form::kStore) {
    CheckStore(scope, op, std::get<GlobalView>(operands[0]), scope[instruction.tile(1)], step);
  } else {
    CheckCopy(scope, instruction, step);
  }
}

void CheckMatmul(Scope& scope, const Instruction& instruction, Step& step) {
  const CubeOperands matmul(instruction);
  CheckMatmulTypes(scope, matmul);
  const PlacedTile &a = scope[matmul.left], &b = scope[matmul.right], &c = scope[matmul.result];
  const Extents shape{a.valid.rows, b.valid.cols};
  scope.RequireSame("valid rows", c, c.valid.rows, a, a.valid.rows);
  scope.RequireSame("valid extents along k", a, a.valid.cols, b, b.valid.rows);
  scope.Require(scope.AtMost(shape.cols, c->cols), b->name, " may have more valid columns than ",
                c->name, " can hold; widen the accumulator");
  for (const Value& extent : {shape.rows, a.valid.cols * ValuesIn(a->type), shape.cols}) {
    scope.Require(scope.AtMost(extent, kMaxExtent), "m, k and n stop at ", kMaxExtent,
                  "; use smaller tiles");
  }
  scope.TouchPacked(step, a, a.valid, a.valid, /*writes=*/false);
  scope.TouchPacked(step, b, b.valid, b.valid, /*writes=*/false);
  if (matmul.left_scale) {
    CheckScales(scope, scope[*matmul.left_scale], Space::kLeftScale, a, &Extents::cols, step);
    CheckScales(scope, scope[*matmul.right_scale], Space::kRightScale, b, &Extents::rows, step);
  }
  if (matmul.bias) {
    const PlacedTile& bias = scope[*matmul.bias];
    scope.TouchPacked(step, bias, bias.box(), {1, shape.cols}, /*writes=*/false);
  }
  if (matmul.addend) {
    const PlacedTile& addend = scope[*matmul.addend];
    scope.Require(scope.Equal(addend.address, c.address), "the cube adds to ", c->name,
                  " itself and never reads ", addend->name, "; accumulate in place");
    scope.TouchPacked(step, addend, shape, shape, /*writes=*/false);
  }
  scope.TouchPacked(step, c, shape, shape, /*writes=*/true);
}

void CheckHandover(Scope& scope, const Instruction& instruction, Step& step) {
  if (instruction.op == Op::kRelease) {
    const Handover& slot = *scope.kernel().handover;
    if (scope.chip() == Chip::kA2A3) return;
    // From here on the cube may write the slot.
    step.accesses.push_back({Space::kUb, slot.address, slot.address + slot.slot_bytes, true});
    return;
  }
  const PlacedTile& tile = scope[instruction.tile(0)];
  step.values = {tile.valid.rows, tile.valid.cols};
  if (instruction.op == Op::kPush) return CheckPush(scope, tile, step);
  scope.Require(tile->space == Space::kUb, "only a vector core can pop; move this to its body");
  CheckPop(scope, tile, step);
}

}  // namespace tilejit::ascend::check
