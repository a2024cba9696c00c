#include "backends/ascend/pto/print_pto.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/substitute.h"

#include "backends/ascend/program/chip.h"
#include "backends/ascend/program/phases.h"
#include "backends/ascend/program/text.h"
#include "ir/support/overloaded.h"
#include "ir/support/print_float.h"
#include "ir/support/status.h"

namespace tilejit::ascend {
namespace {

using absl::StrAppend;
using absl::StrCat;

// Its functions are static, or the linker could give one half of a mixed kernel the other's copy.
constexpr absl::string_view kPrelude = R"(#include <stddef.h>
#include <stdint.h>

#include <pto/pto-inst.hpp>

namespace tilejit_kernels {

using namespace pto;
using Gm = __gm__ uint8_t*;

// Element type, box, valid shape. A valid extent of -1 is passed to the constructor.
template <typename T, int R, int C, int VR, int VC>
using UbRows = Tile<TileType::Vec, T, R, C, BLayout::RowMajor, VR, VC>;
template <typename T, int R, int C, int VR, int VC>
using UbColumns = Tile<TileType::Vec, T, R, C, BLayout::ColMajor, VR, VC>;
template <typename T, int R, int C, int VR, int VC>
using L1Nz = Tile<TileType::Mat, T, R, C, BLayout::ColMajor, VR, VC, SLayout::RowMajor>;
template <typename T, int R, int C, int VR, int VC>
using L1Zn = Tile<TileType::Mat, T, R, C, BLayout::RowMajor, VR, VC, SLayout::ColMajor>;

using GmShape = Shape<1, 1, 1, -1, -1>;
template <typename T>
using GmRows = GlobalTensor<T, GmShape, Stride<1, 1, 1, -1, 1>, Layout::ND>;
template <typename T>
using GmColumns = GlobalTensor<T, GmShape, Stride<1, 1, 1, 1, -1>, Layout::DN>;

template <typename T>
static AICORE inline __gm__ T* At(Gm base, int64_t offset) {
  return reinterpret_cast<__gm__ T*>(base) + offset;
}
// A sliced buffer is a table of addresses.
static AICORE inline Gm Slice(Gm table, int64_t i) { return reinterpret_cast<Gm>(*At<uint64_t>(table, i)); }
static AICORE inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
static AICORE inline int64_t max(int64_t a, int64_t b) { return a < b ? b : a; }
static AICORE inline int64_t select(int64_t condition, int64_t a, int64_t b) { return condition ? a : b; }

)";

constexpr absl::string_view kScalePrelude = R"(template <typename T, int R, int C, int VR, int VC>
using L1Zz = Tile<TileType::Mat, T, R, C, BLayout::RowMajor, VR, VC, SLayout::RowMajor, 32>;
template <typename T, int R, int C, int VR, int VC>
using L1Nn = Tile<TileType::Mat, T, R, C, BLayout::ColMajor, VR, VC, SLayout::ColMajor, 32>;
// Lines of pairs of scales.
template <Layout L>
using GmScales = GlobalTensor<float8_e8m0_t, Shape<1, 1, -1, -1, 2>, Stride<1, 1, -1, 2, 1>, L>;

)";

// The library's TWAIT has no time-out, and neither it nor TTEST allows for an epoch that wraps.
constexpr absl::string_view kSignalPrelude =
    R"(#ifdef __CPU_SIM  // It has no system counter, so polls are counted.
static thread_local uint64_t polls;
static uint64_t get_sys_cnt() { return ++polls; }
#endif
static AICORE inline void Notify(__gm__ int32_t* address, int64_t epoch) {
  comm::Signal signal(address);
  comm::TNOTIFY(signal, static_cast<int32_t>(epoch), comm::NotifyOp::Set);
}
// Whether the signal reaches the epoch, modulo 2^32, within so many ticks.
static AICORE inline bool Await(__gm__ int32_t* address, int64_t epoch, int64_t ticks) {
  const int64_t start = get_sys_cnt();
  do {
    __asm__ __volatile__("");
    dcci(address, cache_line_t::SINGLE_CACHE_LINE);
    __asm__ __volatile__("");
    const int64_t signal = *static_cast<volatile __gm__ int32_t*>(address);
    if (static_cast<int32_t>(signal - epoch) >= 0) return true;
  } while (static_cast<int64_t>(get_sys_cnt()) - start < ticks);
  return false;
}

)";

// In some revisions a5's ring starts with a credit for each slot, and yet the library's first
// pushes take none, so it could overwrite a slot. There each push takes one, and each release gives
// one back.
constexpr absl::string_view kOwnCredits =
    R"(// Define TILEJIT_LIBRARY_CREDITS if TPipe's constructor gives no credits, as in CANN 9.1.
#if !defined(__CPU_SIM) && !defined(TILEJIT_LIBRARY_CREDITS)
#define TILEJIT_OWN_CREDITS
#endif
)";

constexpr absl::string_view kRingPrelude =
    R"(template <TileSplitAxis Split, typename Ring, typename T>
static AICORE inline void Push(Ring& ring, T& tile) {
#ifdef TILEJIT_OWN_CREDITS
  ring.prod.setAllocateStatus(false);
  ring.prod.template allocate<Split>();
#endif
  TPUSH<Ring, T, Split>(ring, tile);
}
template <TileSplitAxis Split, typename Ring, typename T>
static AICORE inline void Pop(Ring& ring, T& tile) {
  TPOP<Ring, T, Split>(ring, tile);
}
template <TileSplitAxis Split, typename Ring>
static AICORE inline void Release(Ring& ring) {
#ifdef TILEJIT_OWN_CREDITS
  ring.cons.template free<Split>();
#else
  TFREE<Ring, Split>(ring);
#endif
}

)";

// Tells the runtime to pair the two halves, and start them together. Each half needs it, or the
// runtime makes the vector cores the main ones. The entry's name may be a macro.
constexpr absl::string_view kMixedMeta = R"(#ifndef __CPU_SIM
#define TILEJIT_META(entry) PTO_SYNCALL_MIX_AIC_KERNEL_META(entry, 1, 2)
TILEJIT_META($0);
#endif

)";

absl::string_view TypeName(Type type) {
  constexpr auto kTypes = WordList(
      "uint8_t", "int8_t", "uint16_t", "int16_t", "uint32_t", "int32_t", "int64_t", "half",
      "bfloat16_t", "float", "float8_e4m3_t", "float8_e5m2_t", "float8_e8m0_t", "float4_e2m1x2_t");
  static_assert(kTypes.size() == kCount<Type>);
  return kTypes[static_cast<int>(type)];
}

std::string Upper(Named auto value) { return absl::AsciiStrToUpper(Name(value)); }

std::string FloatLiteral(float value) {
  if (std::isnan(value)) return "__builtin_nanf(\"\")";
  if (std::isinf(value)) return value < 0 ? "-__builtin_inff()" : "__builtin_inff()";
  return ir::PrintFloat(value) + "f";
}

std::string FlagArguments(const Flag& flag) {
  return StrCat("PIPE_", Upper(flag.from), ", PIPE_", Upper(flag.to), ", EVENT_ID", flag.event);
}

// The library counts the extents of e2m1x2 in values, and only its pointers in bytes.
Tile InValues(Tile tile) {
  const bool by_columns = tile.layout == Layout::kDN || tile.layout == Layout::kZN;
  Expr& valid = by_columns ? tile.valid_rows : tile.valid_cols;
  valid = valid * ValuesIn(tile.type);
  (by_columns ? tile.rows : tile.cols) *= ValuesIn(tile.type);
  return tile;
}

// Empty for the tiles that only a bias uses.
std::string TemplateOf(const Tile& tile) {
  const absl::string_view compact = tile.compact ? "Compact" : "";
  switch (tile.space) {
    case Space::kUb:
      return tile.layout == Layout::kND ? "UbRows" : "UbColumns";
    case Space::kL1:
      return std::string(
          WordList("", "", "L1Nz", "L1Zn", "L1Zz", "L1Nn")[static_cast<int>(tile.layout)]);
    case Space::kLeft:
      return StrCat("TileLeft", compact);
    case Space::kRight:
      return StrCat("TileRight", compact);
    case Space::kAcc:
      return StrCat("TileAcc", compact);
    case Space::kLeftScale:
      return StrCat("TileLeftScale", compact);
    case Space::kRightScale:
      return StrCat("TileRightScale", compact);
    case Space::kBias:
      break;
  }
  return "";
}

class BodyPrinter {
 public:
  BodyPrinter(const Kernel& kernel, const Body& body, std::string& out)
      : kernel_(kernel), body_(body), out_(out) {}

  void PrintBlock(const Block& block) {
    ++depth_;
    for (const Statement& statement : block) {
      std::visit([&](const auto& what) { Print(what); }, statement.what);
    }
    --depth_;
  }

 private:
  template <typename... Parts>
  void Line(const Parts&... parts) {
    StrAppend(&out_, std::string(2 * depth_, ' '), parts..., "\n");
  }

  // The prelude makes a program's expressions valid C++ as they are.
  std::string Text(const Expr& expr) const { return PrintExpr(kernel_, body_, expr); }

  std::string Pointer(const GlobalView& view) const {
    const std::string& buffer = kernel_.buffers[view.buffer].name;
    return StrCat("At<", TypeName(view.type), ">(",
                  view.slice ? StrCat("Slice(", buffer, ", ", Text(*view.slice), ")") : buffer,
                  ", ", Text(view.offset), ")");
  }

  void Print(const DeclareTile& declaration) { Declare(InValues(body_[declaration.tile])); }

  void Declare(const Tile& tile) {
    std::vector<std::string> extents;
    for (const Expr* valid : {&tile.valid_rows, &tile.valid_cols}) {
      if (!valid->constant()) extents.push_back(Text(*valid));
    }
    const Expr address = tile.owner ? body_[*tile.owner].address + tile.address : tile.address;
    // Only the form with a constant address is checked by the library, which takes a value to
    // fill a byte.
    const std::string assign = address.constant() && ValuesIn(tile.type) == 1
                                   ? StrCat("<0x", absl::Hex(address.value), ">(", tile.name)
                                   : StrCat("(", tile.name, ", ", Text(address));
    Line(TemplateOf(tile), "<", TypeName(tile.type), ", ", tile.rows, ", ", tile.cols, ", ",
         tile.valid_rows.constant().value_or(-1), ", ", tile.valid_cols.constant().value_or(-1),
         "> ", tile.name, extents.empty() ? "" : StrCat("(", absl::StrJoin(extents, ", "), ")"),
         "; TASSIGN", assign, ");", tile.owner ? "  // In " + body_[*tile.owner].name + "." : "");
  }

  void Print(const Let& let) {
    const Variable& variable = body_[let.variable];
    Line(variable.is_mutable ? "" : "const ", "int64_t ", variable.name, " = ", Text(let.value),
         ";");
  }

  void Print(const Assign& assign) {
    Line(body_[assign.variable].name, " = ", Text(assign.value), ";");
  }

  void Print(const For& loop) {
    const std::string& index = body_[loop.index].name;
    Line("for (int64_t ", index, " = ", Text(loop.begin), "; ",
         Text(Expr::Binary(Expr::kLess, ValueOf(loop.index), loop.end)), "; ", index,
         " += ", Text(loop.step), ") {");
    PrintBlock(loop.body);
    Line("}");
  }

  void Print(const If& branch) {
    Line("if (", Text(branch.condition), ") {");
    PrintBlock(branch.then);
    if (!branch.otherwise.empty()) {
      Line("} else {");
      PrintBlock(branch.otherwise);
    }
    Line("}");
  }

  void Print(const Read& read) {
    const std::string value = Match(
        read.place, [&](const GlobalView& view) { return "*" + Pointer(view); },
        [&](const TileElement& element) {
          return StrCat(body_[element.tile].name, ".GetValue(", Text(element.offset), ")");
        });
    Line("const int64_t ", body_[read.variable].name, " = ", value, ";");
  }

  void Print(const Write& write) {
    Match(
        write.place,
        [&](const GlobalView& view) { Line("*", Pointer(view), " = ", Text(write.value), ";"); },
        [&](const TileElement& element) {
          Line(body_[element.tile].name, ".SetValue(", Text(element.offset), ", ",
               Text(write.value), ");");
        });
  }

  void Print(const Flush&) {
    Line("dcci(static_cast<__gm__ void*>(0), cache_line_t::ENTIRE_DATA_CACHE);");
    Line("dsb(DSB_DDR);");
  }

  void Print(const SetFlag& set) { Line("set_flag(", FlagArguments(set.flag), ");"); }
  void Print(const WaitFlag& wait) { Line("wait_flag(", FlagArguments(wait.flag), ");"); }
  void Print(const Barrier& barrier) {
    Line("pipe_barrier(PIPE_", barrier.pipe ? Upper(*barrier.pipe) : "ALL", ");");
  }

  void Print(const SyncAll&) { Line("SYNCALL<SyncCoreType::Mix>();"); }

  void Print(const Notify& notify) {
    Line("Notify(", Pointer(notify.signal), ", ", Text(notify.epoch), ");");
  }

  void Print(const Await& await) {
    Line("if (!Await(", Pointer(await.signal), ", ", Text(await.epoch), ", ", Text(await.ticks),
         ")) {");
    Line("  Notify(", Pointer(await.report), ", ", Text(await.from + 1), ");");
    Line("  return;");
    Line("}");
  }

  // The library takes a global view by reference, so it needs a name. Its shape is the tile's.
  std::string DeclareGlobal(const GlobalView& view, const Instruction& instruction) {
    const Tile tile =
        InValues(body_[instruction.tile(Info(instruction.op).form == Form::kLoad ? 0 : 1)]);
    const bool by_rows = view.layout == Layout::kND;
    std::string type = StrCat(by_rows ? "GmRows<" : "GmColumns<", TypeName(view.type), "> ");
    std::pair shape(tile.valid_rows, tile.valid_cols);
    if (tile.space == Space::kL1 && tile.type == Type::kE8M0) {
      type = by_rows ? "GmScales<Layout::MX_A_ND> " : "GmScales<Layout::MX_B_DN> ";
      if (!by_rows) std::swap(shape.first, shape.second);
      shape.second = shape.second / 2;
    }
    std::string name = StrCat("window", ++windows_);
    Line(type, name, "(", Pointer(view), ", {", Text(shape.first), ", ", Text(shape.second), "}, {",
         Text(view.stride * ValuesIn(view.type)), "});");
    return name;
  }

  std::string Argument(const Operand& operand, const Instruction& instruction) {
    constexpr auto kRoundings = WordList("NONE", "RINT", "TRUNC", "FLOOR");
    const Type type = DataType(body_, instruction);
    const auto typed = [&](const std::string& number) {
      return StrCat("static_cast<", TypeName(type), ">(", number, ")");
    };
    return Match(
        operand, [&](TileId id) { return body_[id].name; },
        [&](const GlobalView& view) { return DeclareGlobal(view, instruction); },
        [&](const Expr& expr) {
          const bool plain = type == Type::kI32 && expr.constant() && expr.value > Lowest(type);
          return plain || instruction.op == Op::kExtract ? Text(expr) : typed(Text(expr));
        },
        [&](float number) {
          return type == Type::kF32 ? FloatLiteral(number) : typed(FloatLiteral(number));
        },
        [](Comparison comparison) { return "CmpMode::" + Upper(comparison); },
        [&](Rounding rounding) {
          return StrCat("RoundMode::CAST_", kRoundings[static_cast<int>(rounding)]);
        },
        [](Saturation saturation) {
          return StrCat("SaturationMode::", saturation == Saturation::kOn ? "ON" : "OFF");
        });
  }

  // The library loads fractals only as NZ. A ZN tile has the bytes of its transpose in that layout.
  void PrintFractalLoad(const Instruction& load) {
    const Tile& tile = body_[load.tile(0)];
    const auto& view = std::get<GlobalView>(load.operands[1]);
    const int64_t block = kBlockBytes / ByteSize(tile.type);
    Tile turned = tile;
    ++windows_;
    if (view.layout == Layout::kZN) {
      turned.name = StrCat("turned", windows_);
      turned.layout = Layout::kNZ;
      std::swap(turned.rows, turned.cols);
      std::swap(turned.valid_rows, turned.valid_cols);
      Declare(turned);
    }
    const std::string strip = Text(view.stride * block);
    Line("GlobalTensor<", TypeName(view.type), ", Shape<1, -1, -1, 16, ", block,
         ">, Stride<1, -1, ", kFractal * block, ", ", block, ", 1>, Layout::NZ> window", windows_,
         "(", Pointer(view), ", {", Text(turned.valid_cols / block), ", ",
         Text(turned.valid_rows / kFractal), "}, {", strip, "});");
    Line("TLOAD(", turned.name, ", window", windows_, ");");
  }

  void PrintHandover(const Instruction& instruction) {
    constexpr auto kSplits = WordList("NO_SPLIT", "UP_DOWN", "LEFT_RIGHT");
    const Op op = instruction.op;
    Line(op == Op::kPush  ? "Push"
         : op == Op::kPop ? "Pop"
                          : "Release",
         "<TileSplitAxis::TILE_", kSplits[static_cast<int>(kernel_.handover->split)], ">(handover",
         op == Op::kRelease ? "" : ", " + body_[instruction.tile(0)].name, ");");
  }

  void Print(const Instruction& instruction) {
    if (Info(instruction.op).form == Form::kHandover) return PrintHandover(instruction);
    if (instruction.op == Op::kLoad && std::get<GlobalView>(instruction.operands[1]).is_fractal()) {
      return PrintFractalLoad(instruction);
    }
    std::vector<std::string> arguments;
    for (const Operand& operand : instruction.operands) {
      arguments.push_back(Argument(operand, instruction));
    }
    if (instruction.op == Op::kExtract) {
      const Tile& from = body_[instruction.tile(1)];
      const int along = from.layout == Layout::kZN ? 2 : 3;
      arguments[along] = Text(std::get<Expr>(instruction.operands[along]) * ValuesIn(from.type));
    }
    std::string callee(Info(instruction.op).pto_name);
    if (instruction.op == Op::kIota) {
      StrAppend(&callee, "<decltype(", arguments[0], "), ", TypeName(DataType(body_, instruction)),
                ", /*descending=*/0>");
    }
    if (instruction.op == Op::kStoreAdd) {
      StrAppend(&callee, "<decltype(", arguments[1], "), decltype(", arguments[0],
                "), AtomicType::AtomicAdd>");
    }
    Line(callee, "(", absl::StrJoin(arguments, ", "), ");");
  }

  const Kernel& kernel_;
  const Body& body_;
  std::string& out_;
  int depth_ = 0;
  int windows_ = 0;
};

std::string Signature(const Kernel& kernel) {
  std::vector<std::string> parameters;
  for (const Parameter& buffer : kernel.buffers) parameters.push_back("Gm " + buffer.name);
  for (const std::string& symbol : kernel.symbols) parameters.push_back("int64_t " + symbol);
  parameters.insert(parameters.end(), {"int64_t tasks", "int64_t blocks"});
  if (kernel.cube && kernel.vector) parameters.insert(parameters.end(), {"Gm ring", "Gm ffts"});
  return StrCat("extern \"C\" __global__ AICORE void ", kernel.name, "(\n    ",
                absl::StrJoin(parameters, ", "), ")");
}

// Another kernel may have left the core in any mode. The vendor's CPU mode has no atomic one.
std::string Preamble(Chip chip, Core core) {
  const bool has_masks = chip == Chip::kA2A3 && core == Core::kVector;
  return StrCat("#ifndef __CPU_SIM\n  set_atomic_none();\n#endif\n",
                has_masks ? "  set_mask_norm();\n  set_vector_mask(-1, -1);\n" : "",
                "  const int64_t block = get_block_idx();\n");
}

// Nor has that mode an address to signal other cores through, and it cannot pop narrowed rows from
// a ring in global memory. Given no memory, it keeps the ring to itself.
std::string MixedPreamble(Chip chip, Core core, const Kernel& kernel) {
  const bool a2a3 = chip == Chip::kA2A3;
  const std::optional<Handover>& ring = kernel.handover;
  std::string text = core == Core::kVector ? "  const int64_t subblock = get_subblockid();\n" : "";
  if (a2a3) {
    StrAppend(&text, "#ifdef __CPU_SIM\n", ring ? "  ring = nullptr;\n" : "", "#else\n",
              ring ? StrCat("  ring += block * ", ring->slots * ring->slot_bytes, ";\n") : "",
              "  set_ffts_base_addr(reinterpret_cast<uint64_t>(ffts));\n#endif\n");
  }
  if (ring) {
    StrAppend(&text, "  TPipe<0, Direction::DIR_C2V, ", ring->slot_bytes, ", ", ring->slots,
              ", /*LocalSlotNum=*/1, ", ring->split == Split::kNone ? "true" : "false",
              "> handover(", a2a3 ? "ring" : "nullptr", ", ", ring->address, ", 0);\n");
  }
  return text;
}

}  // namespace

absl::StatusOr<std::string> PrintPto(Chip chip, const Kernel& kernel) {
  const bool mixed = kernel.cube && kernel.vector;
  const absl::string_view block = mixed ? "cluster" : kernel.cube ? "cube core" : "vector core";
  const bool meets = PhasesOf(kernel).size() > 1;
  const bool signals = std::ranges::any_of(kernel.buffers, &Parameter::window);
  std::string text = StrCat("// Generated by tilejit for ", Name(chip),
                            ". Launch any number of blocks", meets ? " that can run at once" : "",
                            ", each a ", block, ".\n", kPrelude, signals ? kSignalPrelude : "");
  if (kernel.cube && std::ranges::count(kernel.cube->tiles, Type::kE8M0, &Tile::type) > 0) {
    StrAppend(&text, kScalePrelude);
  }
  if (kernel.handover) {
    StrAppend(&text, chip == Chip::kA5 ? kOwnCredits : "", kRingPrelude);
  }
  if (mixed) StrAppend(&text, absl::Substitute(kMixedMeta, kernel.name));
  StrAppend(&text, Signature(kernel), " {\n");
  for (const Core core : {Core::kCube, Core::kVector}) {
    if (!kernel.body(core)) continue;
    const auto has_no_template = [](const Tile& tile) { return TemplateOf(tile).empty(); };
    if (std::ranges::any_of(kernel.body(core)->tiles, has_no_template)) {
      return Refused("kernel ", kernel.name, ": bias tiles cannot be printed as C++; keep it as ",
                     "program text");
    }
    StrAppend(&text, "#if defined(", core == Core::kCube ? "__DAV_CUBE__" : "__DAV_VEC__", ")\n",
              Preamble(chip, core), mixed ? MixedPreamble(chip, core, kernel) : "");
    BodyPrinter(kernel, *kernel.body(core), text).PrintBlock(kernel.body(core)->statements);
    StrAppend(&text, "#endif\n");
  }
  return text + "}\n\n}  // namespace tilejit_kernels\n";
}

}  // namespace tilejit::ascend
