#include "backends/ascend/pto/print_pto_ir.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

#include "backends/ascend/compile/walk.h"
#include "backends/ascend/program/chip.h"
#include "backends/ascend/pto/functions.h"
#include "backends/ascend/pto/ir_scalars.h"
#include "backends/ascend/pto/ir_types.h"
#include "backends/ascend/pto/ir_writer.h"
#include "backends/ascend/pto/operands.h"
#include "ir/support/overloaded.h"
#include "ir/support/status.h"
#include "ir/types/dim.h"

namespace tilejit::ascend {
namespace {

using absl::StrAppend;
using absl::StrCat;

// pto.comm.twait has no time-out, and the IR cannot read the system counter, so polls are counted.
// The signal has reached the epoch if it is at most 2^31 - 1 past it, modulo 2^32. A signal only
// advances, so the far end is tested first. This is a function because PTOAS crashes on a while
// loop in a section.
constexpr absl::string_view kAwaitFunction =
    R"(  func.func private @await(%signal: !pto.ptr<i32>, %epoch: i32, %most_polls: index) -> i1 {
    %zero = arith.constant 0 : index
    %one = arith.constant 1 : index
    %highest = arith.constant 2147483647 : i32
    %tensor = pto.make_tensor_view %signal, shape = [%one], strides = [%one] : !pto.tensor_view<?xi32>
    %word = pto.partition_view %tensor, offsets = [%zero], sizes = [%one] : !pto.tensor_view<?xi32> -> !pto.partition_tensor_view<1xi32>
    %last = arith.addi %epoch, %highest : i32
    %wraps = arith.cmpi slt, %last, %epoch : i32
    %result:2 = scf.while (%polls = %one) : (index) -> (index, i1) {
      %to_last = pto.comm.ttest(%word, %last : !pto.partition_tensor_view<1xi32>, i32) {cmp = #pto<wait_cmp le>} -> i1
      %from_epoch = pto.comm.ttest(%word, %epoch : !pto.partition_tensor_view<1xi32>, i32) {cmp = #pto<wait_cmp ge>} -> i1
      %either = arith.ori %to_last, %from_epoch : i1
      %both = arith.andi %to_last, %from_epoch : i1
      %reached = arith.select %wraps, %either, %both : i1
      %limit = arith.select %reached, %zero, %most_polls : index
      %again = arith.cmpi slt, %polls, %limit : index
      scf.condition(%again) %polls, %reached : index, i1
    } do {
    ^bb0(%done: index, %unused: i1):
      %next = arith.addi %done, %one : index
      scf.yield %next : index
    }
    return %result#1 : i1
  }

)";

IrValue ValueFor(const FunctionParameter& parameter) {
  constexpr auto kTypes = WordList("!pto.ptr<i8>", "!pto.ptr<i64>", "index");
  return {"%" + parameter.name, std::string(kTypes[parameter.kind])};
}

std::string IrSignature(absl::string_view name, absl::Span<const FunctionParameter> parameters) {
  const auto append = [](std::string* out, const FunctionParameter& parameter) {
    StrAppend(out, ValueFor(parameter).name, ": ", ValueFor(parameter).type);
  };
  return StrCat("@", name, "(", absl::StrJoin(parameters, ", ", append), ")");
}

std::string Mnemonic(Op op) {
  const std::string name = absl::AsciiStrToLower(Info(op).pto_name);
  return StrCat("pto.", absl::StrReplaceAll(name, {{"_", "."}}),
                op == Op::kMatmulMxAcc ? ".acc" : "");
}

// PTOAS counts e2m1x2 in bytes in UB, and in values in the cube's buffers.
Tile AsCounted(const Tile& tile) { return tile.space == Space::kUb ? tile : InValues(tile); }

bool Awaits(absl::Span<const Statement> statements) {
  bool found = false;
  compile::ForEachStatement(statements, [&](const Statement& statement) {
    found |= std::holds_alternative<Await>(statement.what);
  });
  return found;
}

// Prints one region: a stage's function, or a core's section of the entry.
class RegionPrinter {
 public:
  RegionPrinter(Chip chip, const Kernel& kernel, Core core, IrTileTypes& types, int depth)
      : chip_(chip),
        kernel_(kernel),
        core_(core),
        body_(*kernel.body(core)),
        types_(types),
        out_(depth),
        scalars_(kernel, body_, out_) {}

  // Appends the stages' functions to `functions`.
  std::string PrintEntry(std::string& functions) && {
    PrintPreamble();
    for (const Section& section : SectionsOf(kernel_, core_)) {
      // PTOAS cannot pass a pipe to a function.
      if (section.function.empty() || section.hands_over) {
        if (section.hands_over) out_.Line("// ", section.function);
        PrintBlock(section.statements);
        continue;
      }
      RegionPrinter stage(chip_, kernel_, core_, types_, 2);
      stage.PrintBlock(section.statements);
      StrAppend(&functions, "  func.func private ",
                IrSignature(section.function, section.parameters),
                " attributes {pto.kernel_kind = #pto.kernel_kind<", Name(core_), ">} {\n",
                stage.out_.Finish(), "    return\n  }\n\n");
      std::vector<IrValue> arguments;
      std::ranges::transform(section.parameters, std::back_inserter(arguments), ValueFor);
      out_.Line("func.call @", section.function, "(", NamesOf(arguments), ") : (",
                TypesOf(arguments), ") -> ()");
    }
    return out_.Finish();
  }

 private:
  void PrintPreamble() {
    scalars_.Cast("arith.index_cast", out_.Define("pto.get_block_idx", "i64"), "index", "block");
    if (Awaits(body_.statements)) running_ = scalars_.NewCell(Int32(1), "is.running");
    if (!kernel_.cube || !kernel_.vector) return;
    if (core_ == Core::kVector) {
      scalars_.Cast("arith.index_cast", out_.Define("pto.get_subblock_idx", "i64"), "index",
                    "subblock");
    }
    const bool a2a3 = chip_ == Chip::kA2A3;
    if (a2a3) out_.Line("pto.set_ffts %ffts : !pto.ptr<i64>");
    if (!kernel_.handover) return;
    const Handover& ring = *kernel_.handover;
    std::string memory;
    if (a2a3) {
      const Expr offset = Expr::Leaf(Expr::kBlock) * (ring.slots * ring.slot_bytes);
      const IrValue own = Advance(ValueFor({FunctionParameter::kBytes, "ring"}), offset);
      memory = StrCat(own.name, " : ", own.type, ", ");
    }
    const std::string address = Int32(ring.address).name;
    out_.Line("%handover = pto.initialize_", a2a3 ? "l2g2l" : "l2l",
              "_pipe {dir_mask = 1, slot_size = ", ring.slot_bytes, ", slot_num = ", ring.slots,
              a2a3 ? ", local_slot_num = 1" : "", ", flag_base = 0, nosplit = false}(", memory,
              address, " : i32) -> !pto.pipe");
  }

  IrValue Int32(const Expr& expr) { return scalars_.Signless(expr, Type::kI32); }

  // No return can leave a loop or a branch. So an await that gives up clears `running_`, and all
  // that may follow it is under a test of that.
  void PrintBlock(absl::Span<const Statement> block, bool may_have_ended = false) {
    for (; !block.empty(); block.remove_prefix(1)) {
      const Statement& statement = block[0];
      if (may_have_ended && !std::holds_alternative<Await>(statement.what)) {
        return IfRunning([&] { PrintBlock(block); });
      }
      std::visit([&](const auto& what) { Print(what); }, statement.what);
      may_have_ended = running_ && Awaits(block.first(1));
    }
  }

  void IfRunning(absl::FunctionRef<void()> body) {
    const IrValue test = scalars_.Cast("arith.trunci", scalars_.Load(*running_, "i32"), "i1");
    out_.Nest("scf.if " + test.name, body);
  }

  IrValue Advance(const IrValue& pointer, const Expr& offset) {
    if (offset == 0) return pointer;
    const IrValue operands[] = {pointer, scalars_.Index(offset)};
    return out_.Define(
        StrCat("pto.addptr ", NamesOf(operands), " : ", TypesOf(operands), " -> ", pointer.type),
        pointer.type);
  }

  // Gives "%pointer[%offset]", and the types of the two.
  IrValue Subscript(const IrValue& pointer, const Expr& offset) {
    return {StrCat(pointer.name, "[", scalars_.Index(offset).name, "]"), pointer.type + ", index"};
  }

  IrValue LoadScalar(const IrValue& pointer, const Expr& offset, absl::string_view type) {
    const IrValue element = Subscript(pointer, offset);
    return out_.Define(StrCat("pto.load ", element.name, " : ", element.type, " -> ", type), type);
  }

  // The start of the view's buffer or slice.
  IrValue Base(const GlobalView& view) {
    const auto kind = view.slice ? FunctionParameter::kAddresses : FunctionParameter::kBytes;
    IrValue base = ValueFor({kind, kernel_.buffers[view.buffer].name});
    if (view.slice) base = LoadScalar(base, *view.slice, "i64");
    const std::string type = IrPointerType(IrElementType(view.type));
    if (base.type == type) return base;
    return out_.Compute(StrCat("pto.castptr ", base.name, " : ", base.type, " -> ", type), type);
  }

  std::string List(absl::Span<const Expr> exprs) {
    std::vector<IrValue> values;
    for (const Expr& expr : exprs) values.push_back(scalars_.Index(expr));
    return StrCat("[", NamesOf(values), "]");
  }

  // The first `sizes` of a tensor that starts at the view's offset.
  IrValue Partition(const GlobalView& view, absl::string_view layout, absl::Span<const Expr> shape,
                    absl::Span<const Expr> strides, absl::Span<const Expr> sizes) {
    std::string whole = "!pto.tensor_view<", part = "!pto.partition_tensor_view<";
    for (const Expr& size : sizes) {
      whole += "?x";
      StrAppend(&part, IrExtent(size), "x");
    }
    for (std::string* type : {&whole, &part}) StrAppend(type, IrElementType(view.type), ">");
    const IrValue start = Advance(Base(view), view.offset);
    const std::string lists[] = {List(shape), List(strides), List(std::vector<Expr>(sizes.size())),
                                 List(sizes)};
    const IrValue tensor = out_.Define(
        StrCat("pto.make_tensor_view ", start.name, ", shape = ", lists[0],
               ", strides = ", lists[1], " {layout = #pto.layout<", layout, ">} : ", whole),
        whole);
    return out_.Define(StrCat("pto.partition_view ", tensor.name, ", offsets = ", lists[2],
                              ", sizes = ", lists[3], " : ", whole, " -> ", part),
                       part);
  }

  IrValue GlobalOperand(const GlobalView& view, const Tile& tile) {
    const bool by_rows = view.layout == Layout::kND;
    const Expr sizes[] = {tile.valid_rows, tile.valid_cols};
    const Expr strides[] = {by_rows ? view.stride : 1, by_rows ? 1 : view.stride};
    if (!HoldsScales(tile)) return Partition(view, Name(view.layout), sizes, strides, sizes);
    // A tensor of scales must be dense, so it takes in the gaps between the tile's lines.
    const Expr shape[] = {by_rows ? sizes[0] : view.stride, by_rows ? view.stride : sizes[1]};
    return Partition(view, by_rows ? "mx_a_nd" : "mx_b_dn", shape, strides, sizes);
  }

  IrValue Allocate(const Tile& tile, absl::string_view name) {
    std::string operation =
        "pto.alloc_tile addr = " + scalars_.Signless(AddressOf(body_, tile), Type::kI64).name;
    for (const auto& [keyword, valid] : {std::pair(" valid_row = ", tile.valid_rows),
                                         std::pair(" valid_col = ", tile.valid_cols)}) {
      if (!valid.constant()) StrAppend(&operation, keyword, scalars_.Index(valid).name);
    }
    const std::string type = types_.NameOf(tile);
    return out_.Define(StrCat(operation, " : ", type), type, name);
  }

  void Print(const DeclareTile& declaration) {
    const Tile& tile = body_[declaration.tile];
    tiles_[declaration.tile] = Allocate(AsCounted(tile), tile.name);
  }

  void Print(const Let& let) { scalars_.Declare(let); }
  void Print(const Assign& assign) { scalars_.Set(assign.variable, assign.value); }

  void Loop(const IrValue& index, const Expr& begin, const Expr& end, const Expr& step,
            absl::FunctionRef<void()> body) {
    const IrValue bounds[] = {scalars_.Index(begin), scalars_.Index(end), scalars_.Index(step)};
    out_.Nest(StrCat("scf.for ", index.name, " = ", bounds[0].name, " to ", bounds[1].name,
                     " step ", bounds[2].name),
              body);
  }

  void Print(const For& loop) {
    const IrValue index{"%" + body_[loop.index].name, "index"};
    scalars_.Bind(loop.index, index);
    Loop(index, loop.begin, loop.end, loop.step,
         [&] { PrintBlock(loop.body, running_ && Awaits(loop.body)); });
  }

  void Print(const If& branch) {
    out_.Nest("scf.if " + scalars_.Condition(branch.condition).name,
              [&] { PrintBlock(branch.then); });
    if (!branch.otherwise.empty()) out_.Else([&] { PrintBlock(branch.otherwise); });
  }

  void Print(const Read& read) {
    Match(
        read.place,
        [&](const GlobalView& view) {
          const IrValue element = LoadScalar(Base(view), view.offset, IrElementType(view.type));
          scalars_.BindElement(read.variable, element, view.type);
        },
        [&](const TileElement& place) {
          const Type type = body_[place.tile].type;
          const IrValue in[] = {tiles_[place.tile], scalars_.Index(place.offset)};
          const IrValue element = out_.Define(StrCat("pto.tgetval ins(", NamesOf(in), " : ",
                                                     TypesOf(in), ") outs : ", IrElementType(type)),
                                              IrElementType(type));
          scalars_.BindElement(read.variable, element, type);
        });
  }

  void Print(const Write& write) {
    Match(
        write.place,
        [&](const GlobalView& view) {
          const IrValue value = scalars_.Element(write.value, view.type);
          const IrValue operands[] = {value, Subscript(Base(view), view.offset)};
          out_.Line("pto.store ", NamesOf(operands), " : ", TypesOf({operands[1], value}));
        },
        [&](const TileElement& place) {
          const IrValue offset = scalars_.Index(place.offset);
          SetElement(place.tile, offset, scalars_.Element(write.value, body_[place.tile].type));
        });
  }

  void SetElement(TileId tile, const IrValue& offset, const IrValue& value) {
    PrintOperation("pto.tsetval", {tiles_[tile], offset, value});
  }

  void Print(const Flush&) {
    out_.Line("pto.cmo.cacheinvalid all #pto.address_space<gm>");
    out_.Line("pto.fence.barrier_all #pto.fence_scope<gm>");
  }

  void PrintFlag(absl::string_view operation, const Flag& flag) {
    out_.Line(operation, "[<", absl::StrJoin(FlagArguments(flag), ">, <"), ">]");
  }

  void Print(const SetFlag& set) { PrintFlag("pto.set_flag", set.flag); }
  void Print(const WaitFlag& wait) { PrintFlag("pto.wait_flag", wait.flag); }
  void Print(const Barrier& barrier) { out_.Line("pto.barrier <", PipeName(barrier.pipe), ">"); }

  void Print(const SyncAll&) {
    out_.Line(
        "pto.syncall() mode = #pto.sync_all_mode<hard>, core_type = #pto.sync_core_type<mix>");
  }

  void Print(const Notify& notify) {
    const IrValue operands[] = {Partition(notify.signal, "nd", {1}, {1}, {1}), Int32(notify.epoch)};
    out_.Line("pto.comm.tnotify(", NamesOf(operands), " : ", TypesOf(operands),
              ") {notifyOp = #pto<notify_op set>}");
  }

  void Print(const Await& await) {
    IfRunning([&] {
      const IrValue arguments[] = {Advance(Base(await.signal), await.signal.offset),
                                   Int32(await.epoch), scalars_.Index(await.ticks)};
      const IrValue reached = out_.Define(
          StrCat("func.call @await(", NamesOf(arguments), ") : (", TypesOf(arguments), ") -> i1"),
          "i1");
      out_.Nest("scf.if " + reached.name, [] {});
      out_.Else([&] {
        Print(Notify{await.report, await.from + 1});
        scalars_.Store(*running_, Int32(0));
      });
    });
  }

  // The first operand is the one that is written.
  void PrintOperation(absl::string_view operation, absl::Span<const IrValue> operands,
                      absl::string_view modes = "", absl::string_view suffix = "") {
    const absl::Span<const IrValue> in = operands.subspan(1);
    out_.Line(operation, " ins(", NamesOf(in), modes, " : ", TypesOf(in), ") outs(",
              operands[0].name, " : ", operands[0].type, ")", suffix);
  }

  void PrintHandover(const Instruction& instruction) {
    std::vector<IrValue> operands = {{"%handover", "!pto.pipe"}};
    if (instruction.op != Op::kRelease) {
      operands.insert(operands.begin(), tiles_[instruction.tile(0)]);
    }
    out_.Line(Mnemonic(instruction.op), "(", NamesOf(operands), " : ", TypesOf(operands),
              ") {split = ", static_cast<int>(kernel_.handover->split), "}");
  }

  void PrintFractalLoad(const Instruction& instruction, const FractalLoad& load) {
    const auto& view = std::get<GlobalView>(instruction.operands[1]);
    const IrValue tile = load.turned ? Allocate(*load.turned, "") : tiles_[instruction.tile(0)];
    const Expr shape[] = {1, load.strips, load.fractals, kFractal, load.block};
    const Expr strides[] = {load.strips * load.strip_stride, load.strip_stride,
                            kFractal * load.block, load.block, 1};
    PrintOperation("pto.tload", {tile, Partition(view, "nz", shape, strides, shape)});
  }

  // PTOAS doubles both strides of a column-major tensor of e2m1x2, even the one that must stay 1.
  void PrintTurnedLoad(const Instruction& load) {
    const Tile turned = AsCounted(Turned(body_[load.tile(0)]));
    GlobalView view = std::get<GlobalView>(load.operands[1]);
    view.layout = Layout::kND;
    PrintOperation("pto.tload", {Allocate(turned, ""), GlobalOperand(view, turned)});
  }

  // PTOAS has only the vector unit's TCI, which would need scratch and other flags. This loop is
  // what the library does for the scalar unit's.
  void PrintIota(const Instruction& iota) {
    const Tile& tile = body_[iota.tile(0)];
    const IrValue first = scalars_.Signless(std::get<Expr>(iota.operands[1]), tile.type);
    const IrValue lane{"%iota.lane", "index"};
    Loop(lane, 0, tile.valid_cols, 1, [&] {
      const IrValue step = scalars_.Cast("arith.index_cast", lane, first.type);
      const std::string sum = StrCat("arith.addi ", NamesOf({first, step}), " : ", first.type);
      SetElement(iota.tile(0), lane, out_.Compute(sum, first.type));
    });
  }

  // The library converts between any two pitches, but PTOAS wants one box. A subview keeps the
  // pitch of its tile, unless it has one row. Then the pitch is unused, and any box will do.
  void ShareBox(const Instruction& convert, absl::Span<IrValue> operands) {
    const Tile to = InValues(body_[convert.tile(0)]), from = InValues(body_[convert.tile(1)]);
    const int64_t rows = std::min(to.rows, from.rows);
    int64_t cols = std::min(to.cols, from.cols);
    for (const Type type : {to.type, from.type}) {
      if (rows == 1) cols = ir::RoundUp(cols, kBlockBytes / ByteSize(type) * ValuesIn(type));
    }
    for (int i : {0, 1}) {
      const Tile& tile = body_[convert.tile(i)];
      Tile part = tile;
      part.rows = rows;
      part.cols = cols / ValuesIn(tile.type);
      if (part.rows == tile.rows && part.cols == tile.cols) continue;
      operands[i] = rows == 1 ? Allocate(part, "") : Subview(operands[i], part);
    }
  }

  IrValue Subview(const IrValue& tile, const Tile& part) {
    // PTOAS refuses an extent that is ? in the type, if it finds that to be a constant.
    const auto extent = [&](const Expr& valid) {
      if (valid.constant()) return scalars_.Index(valid);
      return scalars_.Cast("arith.index_cast", scalars_.Unfolded(valid, Type::kI64), "index");
    };
    const IrValue valid[] = {extent(part.valid_rows), extent(part.valid_cols)};
    const std::string type = types_.NameOf(part);
    return out_.Define(
        StrCat("pto.subview ", tile.name, List({0, 0}), " sizes [", part.rows, ", ", part.cols,
               "] valid [", NamesOf(valid), "] : ", tile.type, " -> ", type),
        type);
  }

  void Print(const Instruction& instruction) {
    const Op op = instruction.op;
    const Form form = Info(op).form;
    if (form == Form::kHandover) return PrintHandover(instruction);
    if (form == Form::kIota) return PrintIota(instruction);
    if (const std::optional<FractalLoad> load = AsFractalLoad(body_, instruction)) {
      return PrintFractalLoad(instruction, *load);
    }
    const Type type = DataType(body_, instruction);
    if (op == Op::kLoad && ValuesIn(type) > 1 && body_[instruction.tile(0)].layout == Layout::kZN) {
      return PrintTurnedLoad(instruction);
    }
    std::vector<IrValue> operands;
    std::vector<std::string> modes;
    for (const Operand& operand : OperandsInValues(body_, instruction)) {
      Match(
          operand, [&](TileId id) { operands.push_back(tiles_[id]); },
          [&](const GlobalView& view) {
            operands.push_back(GlobalOperand(view, AsCounted(TransferredTile(body_, instruction))));
          },
          [&](const Expr& expr) {
            const bool shifts = op == Op::kShiftLeft || op == Op::kShiftRight;
            operands.push_back(op == Op::kExtract ? scalars_.Index(expr)
                               : shifts           ? scalars_.Signless(expr, type)
                                                  : scalars_.Element(expr, type));
          },
          [&](float number) { operands.push_back(scalars_.Element(number, type)); },
          [&](Comparison mode) { modes.push_back(StrCat("cmpMode = #pto<cmp ", Name(mode), ">")); },
          [&](Rounding mode) {
            modes.push_back(StrCat("rmode = #pto<round_mode ", ModeName(mode), ">"));
          },
          [&](Saturation mode) {
            modes.push_back(StrCat("satmode = #pto<saturation_mode ", ModeName(mode), ">"));
          });
    }
    if (form == Form::kConvert) ShareBox(instruction, absl::MakeSpan(operands));
    // For rows that it cannot count, PTOAS asks for the most scratch that any tile needs. With
    // none, the library takes the top of UB, where an earlier instruction may still be reading.
    if (form == Form::kRowExpand && operands.size() == 4 && chip_ == Chip::kA2A3 &&
        !body_[instruction.tile(0)].valid_rows.constant()) {
      operands.pop_back();
      Print(Barrier{Pipe::kV});
    }
    PrintOperation(Mnemonic(op), operands,
                   modes.empty() ? "" : StrCat(" {", absl::StrJoin(modes, ", "), "}"),
                   op == Op::kStoreAdd ? " {atomicType = #pto<atomic_type atomic_add>}" : "");
  }

  Chip chip_;
  const Kernel& kernel_;
  Core core_;
  const Body& body_;
  IrTileTypes& types_;
  IrWriter out_;
  IrScalars scalars_;
  std::map<TileId, IrValue> tiles_;
  std::optional<IrValue> running_;  // A cell, if the body has an await.
};

}  // namespace

absl::StatusOr<std::string> PrintPtoIr(Chip chip, const Kernel& kernel) {
  TJ_RETURN_IF_ERROR(CheckPrintable(kernel));
  if (kernel.handover && kernel.handover->split == Split::kNone) {
    return Refused("kernel ", kernel.name, ": for a hand-over of whole tiles PTOAS may idle the ",
                   "second vector core throughout; split the tiles, or print it as C++");
  }
  IrTileTypes types;
  std::string functions, entry;
  if (std::ranges::any_of(kernel.buffers, &Parameter::window))
    StrAppend(&functions, kAwaitFunction);
  for (const Core core : {Core::kCube, Core::kVector}) {
    if (!kernel.body(core)) continue;
    StrAppend(&entry, "    pto.section.", Name(core), " {\n",
              RegionPrinter(chip, kernel, core, types, 3).PrintEntry(functions), "    }\n");
  }
  return StrCat(Banner(chip, kernel), types.definitions(),
                "\nmodule attributes {pto.target_arch = \"", chip == Chip::kA2A3 ? "a3" : "a5",
                "\"} {\n", functions, "  func.func ",
                IrSignature(kernel.name, EntryParameters(kernel)), " attributes {pto.entry} {\n",
                entry, "    return\n  }\n}\n");
}

}  // namespace tilejit::ascend
