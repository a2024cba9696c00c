#include "backends/ascend/program/allow_list.h"

#include <initializer_list>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace tilejit::ascend {
namespace {

// A set of the values of one enum.
using Set = uint64_t;

template <typename... Enum>
constexpr Set Of(Enum... values) {
  return ((Set{1} << static_cast<int>(values)) | ...);
}

template <typename Enum>
std::string NamesIn(Set set) {
  std::vector<absl::string_view> names;
  for (int i = 0; i < kCount<Enum>; ++i) {
    if (set & Of(i)) names.push_back(kNames<Enum>[i]);
  }
  return names.empty() ? "none" : absl::StrJoin(names, " ");
}

using enum Type;
using enum Op;

constexpr Set kFloats = Of(kF16, kF32);
constexpr Set kSigned = Of(kI16, kI32);
constexpr Set kUnsigned = Of(kU16, kU32);
constexpr Set kBytes = Of(kI8, kU8);
constexpr Set kNumbers = kFloats | kSigned;
constexpr Set kWide = kNumbers | kUnsigned | Of(kBF16);
constexpr Set kCubeTypes = kFloats | Of(kI8, kBF16);
constexpr Set kFp8 = Of(kE4M3, kE5M2);
constexpr Set kMxElements = kFp8 | Of(kE2M1x2);

struct OpRule {
  Set ops;
  Set types;        // On both chips.
  Set only_a5 = 0;  // On a5 besides.
};

constexpr OpRule kOpRules[] = {
    {Of(kLoad, kStore, kGet, kPut), kWide | kBytes | Of(kI64), kMxElements | Of(kE8M0)},
    {Of(kMove), kWide | kBytes, kFp8 | Of(kE8M0)},
    {Of(kExtract), kCubeTypes | Of(kI32), kMxElements | Of(kE8M0)},
    {Of(kMatmul, kMatmulAcc, kMatmulBias), kCubeTypes, kFp8},
    {Of(kMatmulMx, kMatmulMxAcc), 0, kMxElements},
    {Of(kStoreAdd, kPush, kPop, kRelease), Of(kF32, kI32)},
    // a2a3 has no bf16 vector arithmetic.
    {Of(kAdd, kSub, kMax, kMin, kAddScalar, kMaxScalar, kMinScalar), kNumbers,
     kWide | kBytes | Of(kI64)},
    {Of(kMul, kMulScalar), kNumbers, kWide | Of(kI64)},
    // a5's headers accept integers, but that divide has hung the device (PTOAS #1253).
    {Of(kDiv, kRowExpandDiv, kColExpandDiv, kExp, kLog, kSqrt), kFloats},
    {Of(kAnd, kOr), kSigned | kUnsigned | kBytes},
    {Of(kShiftLeft, kShiftRight), kSigned | kUnsigned, kBytes},
    {Of(kAbs), kFloats, kSigned | Of(kI8)},
    {Of(kFill, kRowExpand, kColExpand, kTranspose), kWide | kBytes},
    {Of(kIota), kSigned},
    {Of(kCompare, kCompareScalar), kFloats | Of(kI32), kWide | kBytes},
    {Of(kSelect), kWide, kBytes},
    // An i16 row sum has saturated on a5 where it wraps elsewhere.
    {Of(kRowSum), kFloats | Of(kI32)},
    {Of(kRowMax, kRowMin), kNumbers, kBytes},
    {Of(kColSum, kColMax, kColMin), kNumbers, kWide | kBytes},
    {Of(kRowExpandAdd, kRowExpandSub, kRowExpandMul, kColExpandAdd, kColExpandSub, kColExpandMul),
     kNumbers, kWide},
    {Of(kGather), kWide},
};

struct ConversionRule {
  Set chips;
  Type from;
  Set to;
  Set roundings;
  Set saturations;
};

constexpr Set kBoth = Of(Chip::kA2A3, Chip::kA5);
constexpr Set kA5 = Of(Chip::kA5);
constexpr Set kExact = Of(Rounding::kNone);
constexpr Set kNearest = Of(Rounding::kNearestEven);
constexpr Set kToWhole = Of(Rounding::kNearestEven, Rounding::kTruncate, Rounding::kFloor);
constexpr Set kOff = Of(Saturation::kOff);
constexpr Set kOn = Of(Saturation::kOn);

constexpr ConversionRule kConversionRules[] = {
    {kBoth, kF32, Of(kF16, kBF16), kNearest, kOff},
    {kBoth, kF32, Of(kF32), kToWhole, kOff},  // Rounds to a whole number.
    {kBoth, kF32, kSigned | Of(kI64), kToWhole, kOn},
    {kBoth, kF16, Of(kF32), kExact, kOff},
    {kBoth, kF16, kSigned | kBytes, kToWhole, kOn},
    {kBoth, kBF16, Of(kF32), kExact, kOff},
    {kBoth, kBF16, Of(kI32), kToWhole, kOn},
    {kBoth, kI8, Of(kF16), kExact, kOff},
    {kBoth, kU8, Of(kF16), kExact, kOff},
    {kBoth, kI16, Of(kF16), kNearest, kOff},
    {kBoth, kI16, Of(kF32), kExact, kOff},
    {kBoth, kI32, Of(kF32), kNearest, kOff},
    {kBoth, kI32, Of(kI16), kExact, kOff | kOn},
    {kBoth, kI32, Of(kI64), kExact, kOff},
    {kBoth, kI64, Of(kF32), kNearest, kOff},
    {kBoth, kI64, Of(kI32), kExact, kOff | kOn},
    {kA5, kI8, kSigned, kExact, kOff},
    {kA5, kI16, Of(kI32), kExact, kOff},
    {kA5, kF32, Of(kE4M3), kNearest, kOff},
    {kA5, kBF16, Of(kE2M1x2), kNearest, kOff},
};

struct PathRule {
  Set chips;
  Set ops;
  Endpoint from;
  Endpoint to;
  Pipe pipe;
};

constexpr Endpoint kGlobalRows{std::nullopt, Layout::kND};
constexpr Endpoint kGlobalColumns{std::nullopt, Layout::kDN};
constexpr Endpoint kUbRows{Space::kUb, Layout::kND};
constexpr Endpoint kUbColumns{Space::kUb, Layout::kDN};
constexpr Endpoint kL1Rows{Space::kL1, Layout::kND};
constexpr Endpoint kL1NZ{Space::kL1, Layout::kNZ};
constexpr Endpoint kL1ZN{Space::kL1, Layout::kZN};
constexpr Endpoint kL1ZZ{Space::kL1, Layout::kZZ};
constexpr Endpoint kL1NN{Space::kL1, Layout::kNN};
constexpr Endpoint kRight{Space::kRight, Layout::kZN};
constexpr Endpoint kAcc{Space::kAcc, Layout::kNZ};
constexpr Set kCopies = Of(kExtract, kMove);

constexpr PathRule kPathRules[] = {
    {kBoth, Of(kLoad, kGet), kGlobalRows, kUbRows, Pipe::kMte2},
    {kBoth, Of(kLoad), kGlobalColumns, kUbColumns, Pipe::kMte2},
    {kBoth, Of(kLoad), kGlobalRows, kL1Rows, Pipe::kMte2},
    {kBoth, Of(kLoad), kGlobalRows, kL1NZ, Pipe::kMte2},
    {kBoth, Of(kLoad), kGlobalColumns, kL1ZN, Pipe::kMte2},
    {kBoth, Of(kLoad), {std::nullopt, Layout::kZN}, kL1ZN, Pipe::kMte2},
    {kBoth, Of(kLoad), {std::nullopt, Layout::kNZ}, kL1NZ, Pipe::kMte2},
    {kA5, Of(kLoad), kGlobalRows, kL1ZZ, Pipe::kMte2},
    {kA5, Of(kLoad), kGlobalColumns, kL1NN, Pipe::kMte2},
    {kBoth, Of(kStore, kPut), kUbRows, kGlobalRows, Pipe::kMte3},
    {kBoth, Of(kStore), kUbColumns, kGlobalColumns, Pipe::kMte3},
    {kBoth, Of(kStore, kStoreAdd), kAcc, kGlobalRows, Pipe::kFix},
    {Of(Chip::kA2A3), kCopies, kL1NZ, {Space::kLeft, Layout::kZZ}, Pipe::kMte1},
    {kA5, kCopies, kL1NZ, {Space::kLeft, Layout::kNZ}, Pipe::kMte1},
    {kBoth, kCopies, kL1NZ, kRight, Pipe::kMte1},
    {kBoth, kCopies, kL1ZN, kRight, Pipe::kMte1},
    {kBoth, Of(kMove), kL1Rows, {Space::kBias, Layout::kND}, Pipe::kMte1},
    {kA5, kCopies, kL1ZZ, {Space::kLeftScale, Layout::kZZ}, Pipe::kMte1},
    {kA5, kCopies, kL1NN, {Space::kRightScale, Layout::kNN}, Pipe::kMte1},
    {kBoth, kCopies, kAcc, kL1NZ, Pipe::kFix},
    {kBoth, Of(kMove), kUbRows, kUbRows, Pipe::kV},
};

Set TypesOf(Chip chip, Op op) {
  for (const OpRule& rule : kOpRules) {
    if (rule.ops & Of(op)) return rule.types | (chip == Chip::kA5 ? rule.only_a5 : 0);
  }
  return 0;
}

std::string OpNames(Set ops) {
  std::vector<absl::string_view> names;
  for (int op = 0; op < OpCount(); ++op) {
    if (ops & Of(op)) names.push_back(Info(static_cast<Op>(op)).name);
  }
  return absl::StrJoin(names, " ");
}

void AppendRow(std::string& table, std::initializer_list<absl::string_view> cells) {
  absl::StrAppend(&table, "| ", absl::StrJoin(cells, " | "), " |\n");
}

}  // namespace

// The library passes a stride as an int, and turns it into 32 bits of bytes; a2a3's fractal loads
// have 16 bits of elements.
int64_t MaxStride(Chip chip, Space space, Type type) {
  if (chip == Chip::kA2A3 && space == Space::kL1) return Highest(kU16);
  return Highest(kI32) / ByteSize(type) / ValuesIn(type);
}

bool Allows(Chip chip, Op op, Type type) { return TypesOf(chip, op) & Of(type); }

bool AllowsComparison(Chip chip, Type type, Comparison comparison) {
  // a2a3 computes an ordered comparison of i32 as equality, and says nothing (pto-isa #321).
  const bool ordered = comparison != Comparison::kEq && comparison != Comparison::kNe;
  return Allows(chip, kCompare, type) && !(chip == Chip::kA2A3 && type == kI32 && ordered);
}

// a2a3's library takes rows to be adjacent whenever their valid width is a constant.
// a2a3 strides at most 255 blocks. Its library works round that, except in a conversion that ends
// within a repeat, and where it applies a row to whole rows.
bool AllowsPitch(Chip chip, Op op, const Tile& tile) {
  constexpr int64_t kMaxPitchBytes = int64_t{255} * 32, kWholeRepeats = 128;
  const bool strides = tile.rows > 1 && tile.valid_rows != 1;
  if (chip != Chip::kA2A3 || !strides || tile.cols * ByteSize(tile.type) <= kMaxPitchBytes) {
    return true;
  }
  if (op == Op::kConvert) return tile.valid_cols.constant().value_or(1) % kWholeRepeats == 0;
  return Info(op).form != Form::kColExpand || op == Op::kColExpand || tile.valid_cols != tile.cols;
}

bool AllowsFill(Chip chip, const Tile& tile) {
  return chip == Chip::kA5 || tile.valid_rows == 1 ||
         tile.valid_cols.constant().value_or(tile.cols) == tile.cols;
}

bool AllowsConversion(Chip chip, Type from, Type to, Rounding rounding, Saturation saturation) {
  for (const ConversionRule& rule : kConversionRules) {
    if ((rule.chips & Of(chip)) && rule.from == from && (rule.to & Of(to))) {
      return (rule.roundings & Of(rounding)) && (rule.saturations & Of(saturation));
    }
  }
  return false;
}

bool AllowsDrain(Type accumulator, Type to) {
  return Of(to) & (accumulator == kF32 ? kFloats | Of(kBF16) : Of(kI32));
}

bool AllowsOperands(Type left, Type right) { return left == right || !(Of(left, right) & ~kFp8); }

Type AccumulatorType(Type operand) { return IsFloat(operand) ? kF32 : kI32; }

std::string Describe(Endpoint end) {
  return absl::StrCat(end.space ? Name(*end.space) : "global", " ", Name(end.layout));
}

std::optional<Pipe> FindPath(Chip chip, Op op, Endpoint from, Endpoint to) {
  for (const PathRule& rule : kPathRules) {
    if ((rule.chips & Of(chip)) && (rule.ops & Of(op)) && rule.from == from && rule.to == to) {
      return rule.pipe;
    }
  }
  return std::nullopt;
}

std::string AllowedTypes(Chip chip, Op op) { return NamesIn<Type>(TypesOf(chip, op)); }

std::string SupportTables() {
  std::string text = "| Instructions | Types on both chips | On a5 also |\n|---|---|---|\n";
  for (const OpRule& rule : kOpRules) {
    AppendRow(text, {OpNames(rule.ops), NamesIn<Type>(rule.types),
                     NamesIn<Type>(rule.only_a5 & ~rule.types)});
  }
  text += "\n| Convert from | To | Rounding | Overflow | Chips |\n|---|---|---|---|---|\n";
  for (const ConversionRule& rule : kConversionRules) {
    AppendRow(text, {Name(rule.from), NamesIn<Type>(rule.to), NamesIn<Rounding>(rule.roundings),
                     NamesIn<Saturation>(rule.saturations), NamesIn<Chip>(rule.chips)});
  }
  text += "\n| Transfer | From | To | Pipe | Chips |\n|---|---|---|---|---|\n";
  for (const PathRule& rule : kPathRules) {
    AppendRow(text, {OpNames(rule.ops), Describe(rule.from), Describe(rule.to), Name(rule.pipe),
                     NamesIn<Chip>(rule.chips)});
  }
  return text;
}

}  // namespace tilejit::ascend
