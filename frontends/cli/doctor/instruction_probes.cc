#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"

#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/program/chip.h"
#include "frontends/cli/doctor/probe.h"
#include "ir/types/dim.h"

namespace tilejit::doctor {
namespace {

using absl::StrCat;
using ascend::Chip;
using ascend::Form;
using ascend::Op;
using ascend::Type;

constexpr int64_t kRows = 32;
constexpr int64_t kCols = 64;
constexpr int64_t kTileRoom = kCols * kCols * sizeof(float);

template <typename Enum>
std::vector<Enum> AllOf() {
  std::vector<Enum> values;
  for (int i = 0; i < ascend::kCount<Enum>; ++i) values.push_back(static_cast<Enum>(i));
  return values;
}

std::string EntryOf(Op op, Type type) { return StrCat(Info(op).name, " ", Name(type)); }

// What the last word of an instruction's name computes from a and b, as graph text.
std::string Meaning(absl::string_view word) {
  static const auto& meanings = *new std::map<absl::string_view, std::string>{
      {"add", "a + b"},         {"sub", "a - b"},
      {"mul", "a * b"},         {"div", "a / b"},
      {"max", "maximum(a, b)"}, {"min", "minimum(a, b)"},
      {"abs", "abs(a)"},        {"exp", "exp(a)"},
      {"log", "log(a)"},        {"sqrt", "sqrt(a)"},
      {"expand", "a * 0 + b"},  {"fill", "a * 0 + b"},
      {"left", "a * 8"},        {"right", "cast(where(a < 0, a - 7, a), i32) / 8"}};
  if (word != "and" && word != "or") return meanings.at(word);
  std::vector<std::string> bits;
  for (int bit : {1, 2, 4}) {
    const auto of = [&](const char* x) {
      return StrCat("(cast(", x, ", i32) / ", bit, " - cast(", x, ", i32) / ", 2 * bit, " * 2)");
    };
    bits.push_back(
        StrCat(word == "or" ? "maximum(" : "minimum(", of("a"), ", ", of("b"), ") * ", bit));
  }
  return absl::StrJoin(bits, " + ");
}

std::string ConversionMeaning(Type from, Type to, ascend::Rounding rounding,
                              ascend::Saturation saturation) {
  if (IsFloat(to) && from != to) return StrCat("cast(a, ", Name(to), ")");
  std::string whole = "round(a)";
  if (rounding == ascend::Rounding::kTruncate) whole = "cast(cast(a, i32), f32)";
  if (rounding == ascend::Rounding::kFloor) whole = "where(round(a) > a, round(a) - 1, round(a))";
  if (ByteSize(to) >= 4) return whole;
  if (saturation == ascend::Saturation::kOff) return StrCat("cast(cast(a, i32), ", Name(to), ")");
  return StrCat("clamp(", whole, ", ", Lowest(to), ", ", Highest(to), ")");
}

// Writes the probes, one at a time, into a kernel for each instruction. Every statement is followed
// by a barrier, so a probe tests nothing but its instruction.
class ProbeWriter {
 public:
  ProbeWriter(Chip chip, const std::string& only) : chip_(chip), only_(only) {}

  InstructionProbes WriteAll() && {
    for (int index = 0; index < ascend::OpCount(); ++index) {
      const Op op = static_cast<Op>(index);
      for (Type type : AllOf<Type>()) {
        if (op == Op::kConvert) WriteConversions(type);
        if (op != Op::kConvert && Allows(chip_, op, type)) Write(op, type);
      }
    }
    all_.program = StrCat("program ", Name(chip_), "\n");
    for (const auto& [name, bodies] : kernels_) {
      all_.kernels.push_back(name);
      absl::StrAppend(&all_.program, "kernel probe_", name, " {\n in source\n out result\n");
      if (name == Info(Op::kPush).name) {
        absl::StrAppend(&all_.program, " handover columns bytes ", kTileRoom, " at 0 slots 2\n");
      }
      for (const auto& [core, body] : bodies) {
        absl::StrAppend(&all_.program, " ", Name(core), " {\n if block == 0 {\n", body, " }\n }\n");
      }
      all_.program += "}\n";
    }
    for (int index = 0; index < ascend::OpCount(); ++index) {
      const Op op = static_cast<Op>(index);
      for (Type type : AllOf<Type>()) {
        if (op == Op::kConvert || !Allows(chip_, op, type) || used_.contains(EntryOf(op, type)))
          continue;
        all_.untested.push_back(EntryOf(op, type));
      }
    }
    return std::move(all_);
  }

 private:
  void Write(Op op, Type type) {
    const Form form = Info(op).form;
    if (op == Op::kMatmul) {
      WriteMatmuls(type);
    } else if (op == Op::kLoad || op == Op::kMove) {
      WriteCopy(op, type, "nd");
      if (op == Op::kLoad) WriteCopy(op, type, "dn");
    } else if (form == Form::kCompare) {
      for (auto comparison : AllOf<ascend::Comparison>()) {
        if (AllowsComparison(chip_, type, comparison)) WriteComparison(op, type, comparison);
      }
    } else if (Info(op).pipe == ascend::Pipe::kV ? form != Form::kHandover : op == Op::kIota) {
      WriteVector(op, type);
    }
  }

  void WriteCopy(Op op, Type type, absl::string_view layout) {
    std::string tile = Load({type, {kRows, kCols}, {Values::kWhole, 0, 120}}, layout);
    if (op == Op::kMove) {
      const std::string source = std::exchange(tile, Declare(type, kRows, kCols));
      Say(op, type, {tile, source});
    }
    Store(tile, {type, {kRows, kCols}}, layout);
    End(op, StrCat(EntryOf(op, type), " ", layout), "a");
  }

  void WriteComparison(Op op, Type type, ascend::Comparison comparison) {
    constexpr const char* kSigns[] = {"==", "!=", "<", "<=", ">", ">="};
    const Operand numbers{type, {kRows, kCols}, {Values::kWhole, IsUnsigned(type) ? 0 : -4, 4}};
    const std::string a = Load(numbers), b = op == Op::kCompare ? Load(numbers) : Three();
    const std::string mask = Declare(Type::kU8, kRows, kCols / 8);
    Say(op, type, {mask, a, b, Name(comparison)});
    Store(mask, {Type::kU8, {kRows, kCols}, {}, /*is_mask=*/true});
    End(op, StrCat(EntryOf(op, type), " ", Name(comparison)),
        StrCat("a ", kSigns[static_cast<int>(comparison)], " b"));
  }

  void WriteConversions(Type from) {
    for (Type to : AllOf<Type>()) {
      for (auto rounding : AllOf<ascend::Rounding>()) {
        for (auto saturation : AllOf<ascend::Saturation>()) {
          if (!AllowsConversion(chip_, from, to, rounding, saturation)) continue;
          const std::string name = absl::StrJoin(
              {Info(Op::kConvert).name, Name(from), Name(to), Name(rounding), Name(saturation)},
              " ");
          // Graph text has no cast to these. The probes of MX matmuls use them.
          if (IsFloat(to) && ByteSize(to) == 1) {
            all_.untested.push_back(name);
            continue;
          }
          const Values values =
              !IsFloat(from) ? Values{Values::kWhole, std::max<int64_t>(Lowest(from), -99'999),
                                      std::min<int64_t>(Highest(from), 99'999)}
              : ByteSize(from) == 4 && IsFloat(to) ? Values{Values::kFine, -30, 30}
                                                   : Values{Values::kQuarters, -30, 30};
          const std::string a = Load({from, {kRows, kCols}, values}), d = Declare(to, kRows, kCols);
          Say(Op::kConvert, from, {d, a, Name(rounding), Name(saturation)});
          Store(d, {to, {kRows, kCols}});
          End(Op::kConvert, name, ConversionMeaning(from, to, rounding, saturation));
        }
      }
    }
  }

  void WriteVector(Op op, Type type) {
    const absl::string_view name = Info(op).name;
    const absl::string_view stem = absl::StripSuffix(name, "_scalar");
    const absl::string_view word = stem.substr(stem.rfind('_') + 1);
    const bool positive =
        IsUnsigned(type) || word == "log" || word == "sqrt" || word == "and" || word == "or";
    // No sum of them leaves 8 bits, and no unsigned difference is below 0.
    const int64_t most = word == "sum" ? 3 : 7;
    const Values first{Values::kWhole, !positive ? -most : word == "sub" ? 3 : 1, most};
    const Values second{Values::kWhole, 1, word == "sub" ? 3 : 7};
    const auto matrix = [&] { return Declare(type, kRows, kCols); };
    const std::string a = Load({type, {kRows, kCols}, first});
    std::vector<int64_t> shape = {kRows, kCols};
    std::vector<std::string> operands;
    std::string meaning;

    const Form form = Info(op).form;
    if (form == Form::kIota) {
      shape = {1, kCols};
      probe_.inputs.push_back(
          {Type::kF32, shape, {Values::kCounting, 3}, false, Reserve(kTileRoom)});
      operands = {"3"};
      meaning = "b";
    } else if (form == Form::kSelect) {
      const std::string b = Load({type, shape, second});
      const std::string mask = Load({Type::kU8, shape, {Values::kWhole, 0, 1}, /*is_mask=*/true});
      operands = {mask, a, b, Declare(Type::kU32, 1, 16)};
      meaning = "where(c > 0, a, b)";
    } else if (form == Form::kRowReduce) {
      shape = {kRows, 1};
      operands = {a, matrix()};
      meaning = StrCat(name, "(a)");
    } else if (form == Form::kColReduce) {
      shape = {1, kCols};
      operands = {a};
      meaning = StrCat("row_", word, "(transpose(a))");
    } else if (form == Form::kGather) {
      const std::string at = Load({Type::kI32, shape, {Values::kTransposed}});
      Say(Op::kMaxScalar, Type::kI32, {at, at, "0"});
      Say(Op::kMinScalar, Type::kI32, {at, at, StrCat(kRows * kCols - 1)});
      operands = {a, at, Declare(Type::kI32, kRows, kCols)};
      meaning = "transpose(a)";
    } else if (form == Form::kTranspose) {
      shape = {kCols, kRows};
      operands = {a, Declare(type, kCols, kRows)};
      meaning = "transpose(a)";
    } else {
      operands = ElementwiseOperands(op, type, a, second);
      meaning = Meaning(word);
    }
    const std::string d = Declare(type, shape[0], shape[1]);
    Say(op, type, {d, absl::StrJoin(operands, ", ")});
    Store(d, {type, shape});
    const bool rounds = word == "div" || word == "exp" || word == "log" || word == "sqrt";
    probe_.tolerance = !rounds ? 0 : type == Type::kF16 ? 2e-3 : 1e-6;
    End(op, EntryOf(op, type), meaning);
  }

  std::vector<std::string> ElementwiseOperands(Op op, Type type, const std::string& a,
                                               Values values) {
    const auto& [name, pto_name, form, roles, pipe] = Info(op);
    const bool spreads = op == Op::kRowExpand || op == Op::kColExpand || op == Op::kFill;
    std::vector<std::string> operands(spreads ? 0 : 1, a);
    if (roles.back() == ascend::Role::kScalar) {
      operands.push_back(Three());
    } else if (form == Form::kRowExpand) {
      operands.push_back(Load({type, {kRows, 1}, values}, spreads ? "nd" : "dn"));
      if (!spreads) operands.push_back(Declare(type, kRows, ascend::kBlockBytes / ByteSize(type)));
    } else if (form == Form::kColExpand || roles.size() == 3) {
      operands.push_back(Load({type, {form == Form::kColExpand ? 1 : kRows, kCols}, values}));
    }
    return operands;
  }

  // One for each way into the cube, and each way out of it.
  void WriteMatmuls(Type type) {
    const Type sum = ascend::AccumulatorType(type);
    for (Op copy : {Op::kExtract, Op::kMove}) {
      if (!Allows(chip_, copy, type)) continue;
      for (absl::string_view order : {"nd", "dn", "zn", "nz"})
        WriteMatmul(type, copy, order, Op::kStore, sum);
      if (ByteSize(type) == 2) WriteMatmul(type, copy, "nd", copy, type);
    }
    for (Type to : AllOf<Type>()) {
      if (to != sum && AllowsDrain(sum, to)) WriteMatmul(type, Op::kExtract, "nd", Op::kStore, to);
    }
    for (Op drain : {Op::kStoreAdd, Op::kPush}) WriteMatmul(type, Op::kExtract, "nd", drain, sum);
  }

  // The right operand lies in memory in `order`. The result leaves by `drain`, as the type `to`.
  void WriteMatmul(Type type, Op copy, absl::string_view order, Op drain, Type to) {
    const auto copied = [&](const std::string& into, const std::string& from, Type of) {
      Say(copy, of, {into, copy == Op::kExtract ? from + ", 0, 0" : from});
      return into;
    };
    core_ = ascend::Core::kCube;
    const Values values{Values::kWhole, -1, 1};
    const absl::string_view left = Name(*RequiredLayout(chip_, ascend::Space::kLeft));
    const Type sum = ascend::AccumulatorType(type);
    const std::string a1 = Load({type, {kRows, kCols}, values}, "nd", "l1");
    const std::string b1 = Load({type, {kCols, kCols}, values}, order, "l1");
    const std::string a = copied(Declare(type, kRows, kCols, left, "left"), a1, type);
    const std::string b = copied(Declare(type, kCols, kCols, "zn", "right"), b1, type);
    const std::string c = Declare(sum, kRows, kCols, "nz", "acc");
    const int64_t block = ascend::kBlockBytes / ByteSize(type);
    const bool is_fractal = order == "zn" || order == "nz";
    const std::string strips =
        StrCat("reshape(b, [", kCols / block, ", ", kCols, ", ", block, "])");
    const std::string lines = is_fractal ? StrCat("reshape(transpose(", strips, ", [1, 0, 2]), [",
                                                  kCols, ", ", kCols, "])")
                                         : "b";
    const std::string right = order[0] == 'n' ? lines : StrCat("transpose(", lines, ")");
    const std::string matmul = StrCat("matmul(a, ", right, ")");

    Say(Op::kMatmul, type, {c, a, b});
    if (drain == copy) copied(a, copied(a1, c, sum), type);
    if (drain != Op::kStoreAdd) Say(Op::kMatmulAcc, type, {c, c, a, b});
    const Operand result{drain == copy ? sum : to, {kRows, kCols}};
    drain == Op::kPush ? HandOver(c, result) : Store(c, result);
    if (drain == Op::kStoreAdd) Say(drain, sum, {View(probe_.result, "result", "nd"), c});
    End(drain == Op::kPush ? drain : Op::kMatmul,
        StrCat(EntryOf(Op::kMatmul, type), " from ", order, " by ", Info(copy).name, ", then ",
               EntryOf(drain, to)),
        StrCat(matmul, " + ", drain == copy ? StrCat("matmul(", matmul, ", b)") : matmul));
  }

  // Each vector core stores its half.
  void HandOver(const std::string& accumulator, Operand result) {
    Say(Op::kPush, result.type, {accumulator});
    core_ = ascend::Core::kVector;
    result.offset = Reserve(result.bytes());
    const std::string half = Declare(result.type, kRows, kCols / 2);
    Say(Op::kPop, result.type, {half});
    Say(Op::kStore, result.type,
        {StrCat(Name(result.type), " result(", result.offset / ByteSize(result.type),
                " + subblock * ", kCols / 2, ", ", kCols, ")"),
         half});
    Say(Op::kRelease, result.type, {});
    probe_.result = std::move(result);
  }

  // ---- The statements of the probe that is being written ----

  // A tile with this valid shape.
  std::string Declare(Type type, int64_t rows, int64_t cols, absl::string_view layout = "nd",
                      absl::string_view space = "ub") {
    const std::string name = StrCat("t", tiles_++);
    const int64_t unit = layout == "nd" ? ascend::kBlockBytes / ByteSize(type) : 1;
    absl::StrAppend(&bodies_[core_], "  tile ", name, ": ", space, " ", Name(type), "[", rows, ", ",
                    ir::RoundUp(cols, unit), "] ", layout, " valid [", rows, ", ", cols, "] at ",
                    tiles_in_[std::string(space)]++ * kTileRoom, "\n");
    return name;
  }

  void Say(Op op, Type type, std::initializer_list<absl::string_view> operands) {
    absl::StrAppend(&bodies_[core_], "  ", Info(op).name, " ", absl::StrJoin(operands, ", "),
                    "\n  barrier all\n");
    used_.insert(EntryOf(op, type));
  }

  int64_t Reserve(int64_t bytes) {
    return std::exchange(all_.bytes, all_.bytes + ir::RoundUp(bytes, 512));
  }

  static std::string View(const Operand& operand, absl::string_view buffer,
                          absl::string_view order) {
    const int64_t stride = order == "dn" ? operand.shape[0] : ColumnsOf(operand);
    return StrCat(Name(operand.type), " ", buffer, "(", operand.offset / ByteSize(operand.type),
                  ", ", stride, ") ", order == "nd" ? "" : order);
  }

  static int64_t ColumnsOf(const Operand& operand) {
    return operand.shape[1] / (operand.is_mask ? 8 : 1);
  }

  // `order` is that in memory.
  std::string Load(Operand input, absl::string_view order = "nd", absl::string_view space = "ub") {
    input.offset = Reserve(input.bytes());
    const absl::string_view layout = space == "ub" ? order : order[0] == 'n' ? "nz" : "zn";
    const std::string tile = Declare(input.type, input.shape[0], ColumnsOf(input), layout, space);
    Say(Op::kLoad, input.type, {tile, View(input, "source", order)});
    probe_.inputs.push_back(std::move(input));
    return tile;
  }

  // A scalar operand, which the graph takes as its next input.
  std::string Three() {
    probe_.inputs.push_back({Type::kF32, {1, 1}, {Values::kWhole, 3, 3}, false, Reserve(4)});
    return "3";
  }

  void Store(const std::string& tile, Operand result, absl::string_view layout = "nd") {
    result.offset = Reserve(result.bytes());
    Say(Op::kStore, result.type, {View(result, "result", layout), tile});
    probe_.result = std::move(result);
  }

  void End(Op op, std::string name, const std::string& meaning) {
    if (absl::StrContains(name, only_)) {
      for (const auto& [core, text] : bodies_) kernels_[std::string(Info(op).name)][core] += text;
      probe_.name = std::move(name);
      probe_.graph = "y = " + meaning;
      all_.probes.push_back(probe_);
    }
    probe_ = {};
    bodies_.clear();
    core_ = ascend::Core::kVector;
    tiles_in_.clear();
  }

  using Bodies = std::map<ascend::Core, std::string>;

  const Chip chip_;
  const std::string& only_;
  InstructionProbes all_;
  std::map<std::string, Bodies> kernels_;
  std::set<std::string> used_;
  int tiles_ = 0;

  Probe probe_;
  Bodies bodies_;
  ascend::Core core_ = ascend::Core::kVector;  // The core that takes the next statement.
  std::map<std::string, int> tiles_in_;        // By space.
};

}  // namespace

InstructionProbes ProbeInstructions(Chip chip, const std::string& only) {
  return ProbeWriter(chip, only).WriteAll();
}

}  // namespace tilejit::doctor
