// The rules of the instructions that work within UB.

#include <algorithm>
#include <vector>

#include "backends/ascend/check/scope.h"
#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/program/chip.h"

namespace tilejit::ascend::check {
namespace {

constexpr int64_t kSelectScratchBytes = 64;

class VectorRules {
 public:
  VectorRules(Scope& scope, const Instruction& instruction)
      : scope_(scope),
        instruction_(instruction),
        info_(Info(instruction.op)),
        type_(DataType(scope.body(), instruction)) {
    for (size_t i = 0; i < instruction.operands.size(); ++i) {
      const auto* id = std::get_if<TileId>(&instruction.operands[i]);
      if (id == nullptr) break;  // Tiles come first.
      const PlacedTile& tile = scope[*id];
      const bool scratch = info_.roles[i] == Role::kScratch;
      uses_.push_back({tile, scratch ? tile.box() : tile.valid, type_, scratch || i == 0});
    }
  }

  void Check(Step& step) {
    ApplyForm();
    for (const Use& use : uses_) CheckKind(use);
    for (size_t i = 0; i < uses_.size(); ++i) {
      for (size_t j = 0; j < i; ++j) CheckApart(uses_[j], uses_[i], j == 0);
    }
    const std::optional<Range> bounds = CheckScalar();
    for (bool writes : {false, true}) {
      for (const Use& use : uses_) {
        if (use.written == writes) scope_.Touch(step, use.tile, use.extents, writes);
      }
    }
    if (bounds) scope_.element_bounds()[tile(0).id] = *bounds;
  }

 private:
  // What the form asks of one tile. By default, its valid shape as row-major data.
  struct Use {
    const PlacedTile& tile;
    Extents extents;
    Type type;
    bool written;
    bool may_be_result = false;
    bool may_be_column = false;
  };

  const PlacedTile& tile(int i) const { return uses_[i].tile; }

  void SameRows(int i, int j) {
    scope_.RequireSame("valid rows", tile(i), tile(i).valid.rows, tile(j), tile(j).valid.rows);
  }

  void SameCols(int i, int j) {
    scope_.RequireSame("valid columns", tile(i), tile(i).valid.cols, tile(j), tile(j).valid.cols);
  }

  void SameShape(int i, int j) {
    SameRows(i, j);
    SameCols(i, j);
  }

  void LikeResult(int i) {
    SameShape(0, i);
    uses_[i].may_be_result = true;
  }

  void RequireOne(absl::string_view what, int i, const Value& extent) {
    scope_.Require(scope_.Equal(extent, 1), tile(i)->name, " must have one valid ", what,
                   "; narrow it");
  }

  void RequireScratch(bool enough, absl::string_view need) {
    scope_.Require(enough, "the scratch tile ", uses_.back().tile->name,
                   " is too small, and the "
                   "library may then write past it or do nothing; give it ",
                   need);
  }

  void Mask(int mask, int data) {
    uses_[mask].type = Type::kU8;
    SameRows(mask, data);
    scope_.Require(scope_.AtMost(tile(data).valid.cols, tile(mask)->cols * 8), tile(mask)->name,
                   " has too few bits in a row for ", tile(data)->name, "; widen it");
    uses_[mask].extents.cols = tile(mask)->cols;
  }

  void ApplyForm() {
    switch (info_.form) {
      case Form::kCopy:
        scope_.Require(scope_.chip() == Chip::kA5 || tile(0).box() == tile(1).box(),
                       "on a2a3 a move needs equal boxes; multiply by 1 instead");
        return SameShape(0, 1);
      case Form::kElementwise:
        scope_.Require(instruction_.op != Op::kFill || AllowsFill(scope_.chip(), *tile(0).type),
                       "a2a3 fills rows of a constant valid width as if they were adjacent; ",
                       "fill a view of whole rows");
        for (size_t i = 1; i < uses_.size(); ++i) LikeResult(static_cast<int>(i));
        return;
      case Form::kIota:
        scope_.Require(tile(0)->rows == 1, "iota fills a box of one row; use a view of one row");
        return;
      case Form::kConvert:
        return Convert();
      case Form::kCompare:
        return Compare();
      case Form::kSelect:
        return Select();
      case Form::kRowReduce:
        return RowReduce();
      case Form::kColReduce:
        SameCols(0, 1);
        return RequireOne("row", 0, tile(0).valid.rows);
      case Form::kRowExpand:
        return RowExpand();
      case Form::kColExpand:
        return ColExpand();
      case Form::kGather:
        return Gather();
      case Form::kTranspose:
        return Transpose();
      case Form::kLoad:
      case Form::kStore:
      case Form::kMatmul:
      case Form::kHandover:
        return;
    }
  }

  void Convert() {
    const Type to = uses_[0].type = tile(0)->type;
    const auto rounding = std::get<Rounding>(instruction_.operands[2]);
    const auto saturation = std::get<Saturation>(instruction_.operands[3]);
    scope_.Require(AllowsConversion(scope_.chip(), type_, to, rounding, saturation),
                   Name(scope_.chip()), " has no conversion of ", Name(type_), " to ", Name(to),
                   " with ", Name(rounding), " and ", Name(saturation),
                   "; chain conversions of the support table, with their modes");
    if (ValuesIn(to) == 1) return SameShape(0, 1);
    SameRows(0, 1);
    scope_.Require(scope_.Equal(tile(0).valid.cols, tile(0)->cols) &&
                       scope_.Equal(tile(1).valid.cols, tile(0)->cols * ValuesIn(to)),
                   "the library fills whole rows of ", tile(0)->name, "; make all its columns ",
                   "valid, and give ", tile(1)->name, " twice as many");
  }

  void Compare() {
    scope_.Require(
        AllowsComparison(scope_.chip(), type_, std::get<Comparison>(instruction_.operands[3])),
        "a2a3 computes an ordered comparison of i32 as equality; test min(a, b) == a instead");
    Mask(0, 1);
    if (uses_.size() == 3) SameShape(1, 2);
  }

  void Select() {
    Mask(1, 0);
    LikeResult(2);
    LikeResult(3);
    uses_[4].type = Type::kU32;
    RequireScratch(tile(4)->bytes() >= kSelectScratchBytes, "the box [1, 16]");
  }

  void RowReduce() {
    uses_[0].may_be_column = true;
    SameRows(0, 1);
    RequireOne("column", 0, tile(0).valid.cols);
    RequireScratch(
        scope_.AtMost(tile(1).valid.rows, tile(2)->rows) && tile(2)->cols >= tile(1)->cols,
        "the source's box");
  }

  void RowExpand() {
    const int column = uses_.size() == 2 ? 1 : 2;
    uses_[column].may_be_column = true;
    SameRows(0, column);
    if (column == 1) return;
    LikeResult(1);
    scope_.Require(tile(2)->layout == Layout::kDN, tile(2)->name,
                   " must be one column-major column; reduce into one, or view a row as one");
    uses_[3].type = tile(3)->type;
    RequireScratch(tile(3)->bytes() >= tile(2)->rows * kBlockBytes, "32 bytes for each row");
  }

  void ColExpand() {
    const int row = static_cast<int>(uses_.size()) - 1;
    SameCols(0, row);
    if (row == 2) LikeResult(1);
  }

  void Gather() {
    uses_[1].extents = tile(1).box();
    uses_[2].type = uses_[3].type = Type::kI32;
    SameShape(0, 2);
    scope_.Require(scope_.Equal(tile(0).valid.cols, tile(0)->cols), "all the columns of ",
                   tile(0)->name, " must be valid; widen it, and narrow a view afterwards");
    RequireScratch(tile(3)->rows >= tile(0)->rows && tile(3)->cols >= tile(0)->cols,
                   "the result's box");
    const Range indices = BoundsOf(2);
    const int64_t elements = tile(1)->rows * tile(1)->cols;
    scope_.Require(indices.lo >= 0 && indices.hi < elements, "the indices may be ",
                   ToString(indices), ", and nothing checks them against the ", elements,
                   " elements of ", tile(1)->name,
                   "; clamp them in this block with max_scalar and min_scalar");
  }

  void Transpose() {
    const PlacedTile &to = tile(0), &from = tile(1);
    scope_.RequireSame("transposed extents", to, to.valid.rows, from, from.valid.cols);
    scope_.RequireSame("transposed extents", to, to.valid.cols, from, from.valid.rows);
    const int64_t unit = ByteSize(type_) == 1 ? 32 : 16;
    scope_.Require(to->cols % unit == 0, "the columns of ", to->name, " must be a multiple of ",
                   unit, "; round its box up");
    // The library transposes whole blocks of the source's rows into the scratch.
    const Wide blocks =
        (scope_.RangeOf(from.valid.cols).hi * ByteSize(type_) - 1) / kBlockBytes + 1;
    RequireScratch(tile(2)->bytes() >= blocks * kBlockBytes * to->cols,
                   "the result's box, with a row for each element of the source's last block");
  }

  void CheckKind(const Use& use) {
    const Tile& tile = *use.tile.type;
    const bool column = use.may_be_column && tile.layout == Layout::kDN && tile.cols == 1;
    scope_.Require(tile.space == Space::kUb && (tile.layout == Layout::kND || column), tile.name,
                   " must be a row-major tile in ub; use a row-major view of it");
    scope_.Require(tile.type == use.type, tile.name, " is ", Name(tile.type), " where ",
                   Name(use.type), " is needed; convert it first");
    scope_.Require(AllowsPitch(scope_.chip(), instruction_.op, tile), "the rows of ", tile.name,
                   " are too far apart for this instruction on a2a3; give it one row at a time");
  }

  // As two ranges of columns of the same rows are.
  bool Interleaved(const Use& a, const Use& b) const {
    const Value distance = b.tile.address - a.tile.address;
    const int64_t pitch = a.tile->cols * ByteSize(a.type);
    if (!distance.terms.empty() || pitch != b.tile->cols * ByteSize(b.type)) return false;
    const Wide shift = (distance.constant % pitch + pitch) % pitch;
    return scope_.AtMost(a.extents.cols * ByteSize(a.type), shift) &&
           scope_.AtMost(b.extents.cols * ByteSize(b.type), pitch - shift);
  }

  void CheckApart(const Use& a, const Use& b, bool a_is_result) {
    if ((!a.written && !b.written) || !scope_.status().ok()) return;
    const bool may_coincide = a_is_result && b.may_be_result;
    if (may_coincide && a.tile.address == b.tile.address && a.tile->cols == b.tile->cols) return;
    scope_.Require(scope_.AtMost(scope_.End(a.tile, a.extents), b.tile.address) ||
                       scope_.AtMost(scope_.End(b.tile, b.extents), a.tile.address) ||
                       Interleaved(a, b),
                   a.tile->name, " and ", b.tile->name, " may overlap; give each its own bytes",
                   may_coincide ? ", or exactly the same ones" : "");
  }

  Range BoundsOf(int i) const {
    const auto known = scope_.element_bounds().find(tile(i).id);
    return known == scope_.element_bounds().end() ? Range{} : known->second;
  }

  // Returns the bounds that an integer scalar puts on the result.
  std::optional<Range> CheckScalar() {
    const Op op = instruction_.op;
    const auto role = std::ranges::find(info_.roles, Role::kScalar);
    if (role == info_.roles.end() || IsFloat(type_)) return std::nullopt;
    const Range scalar = scope_.RangeOf(
        scope_.Evaluate(std::get<Expr>(instruction_.operands[role - info_.roles.begin()])));
    if (op == Op::kShiftLeft || op == Op::kShiftRight) {
      scope_.Require(scalar.lo >= 0 && scalar.hi < 8 * ByteSize(type_), "the shift may be ",
                     ToString(scalar), ", for which no result is documented; clamp it");
    }
    if (scalar.lo < Lowest(type_) || scalar.hi > Highest(type_)) return std::nullopt;
    if (op != Op::kMaxScalar && op != Op::kMinScalar) return std::nullopt;
    const Range before = BoundsOf(1);
    return op == Op::kMaxScalar
               ? Range{std::max(before.lo, scalar.lo), std::max(before.hi, scalar.hi)}
               : Range{std::min(before.lo, scalar.lo), std::min(before.hi, scalar.hi)};
  }

  Scope& scope_;
  const Instruction& instruction_;
  const OpInfo& info_;
  Type type_;
  std::vector<Use> uses_;
};

}  // namespace

void CheckVector(Scope& scope, const Instruction& instruction, Step& step) {
  VectorRules(scope, instruction).Check(step);
}

}  // namespace tilejit::ascend::check
