#include "backends/cpu/emit/codegen.h"

#include "llvm/IR/Module.h"

#include "backends/cpu/emit/scalar_ops.h"
#include "backends/cpu/jit/kernel_table.h"
#include "backends/cpu/matmul/matmul.h"
#include "backends/cpu/rows/argsort.h"
#include "backends/cpu/rows/loop_nest.h"
#include "backends/cpu/rows/row_reader.h"
#include "backends/cpu/rows/scan.h"
#include "backends/cpu/rows/transposed_tiles.h"
#include "backends/cpu/weights/row_decoder.h"

namespace tilejit::cpu {
namespace {

namespace op = tile::op;
using ir::DType;
using ir::ScalarKind;
using ir::ScalarOp;
using llvm::Value;

class KernelWriter {
 public:
  KernelWriter(Emitter& e, const tile::Kernel& kernel)
      : e_(e), frame_(e, kernel), matmuls_(frame_) {}

  // Returns the scratch bytes that a task needs.
  int64_t Write() {
    Write(frame_.kernel().body);
    e_.CreateRetVoid();
    return frame_.scratch_bytes();
  }

 private:
  Value* Index(tile::Index index) const { return frame_.Index(index); }

  void SetIndex(tile::Value index, Value* single) {
    frame_.SetIndex(index,
                    e_.CreateSExt(e_.CreateExtractElement(single, uint64_t{0}), e_.getInt64Ty()));
  }

  Value* Size(const ir::Dim& size) {
    Value* sum = e_.Int(0);
    for (const ir::Dim::Term& term : size.terms()) {
      Value* product = e_.Int(term.coefficient);
      for (int symbol : term.symbols) product = e_.CreateMul(frame_.Symbol(symbol), product);
      sum = e_.CreateAdd(product, sum);
    }
    return sum;
  }

  // ir::GridAxis::Step, at run time.
  Value* Step(size_t number) {
    const absl::Span<const ir::GridAxis> grid = frame_.kernel().grid;
    const int of_later_axes = ir::MostHalvings(grid.subspan(number + 1));
    Value* step = e_.Int(grid[number].step);
    for (int own = 1; own <= grid[number].MostHalvings(); ++own) {
      step = e_.CreateSelect(e_.CreateICmpSGE(frame_.halvings(), e_.Int(of_later_axes + own)),
                             e_.Int(grid[number].Step(own)), step);
    }
    return step;
  }

  // ir::GridAxis::TaskCount, at run time.
  Value* TaskCount(size_t number) {
    const ir::GridAxis& axis = frame_.kernel().grid[number];
    Value* extent = Size(axis.extent);
    if (axis.least_step > 0) return e_.Add(e_.CreateUDiv(e_.Add(extent, -1), Step(number)), 1);
    if (axis.groups == 0) return e_.CeilDiv(extent, axis.step);
    return e_.Min(extent, e_.Add(e_.CreateUDiv(extent, e_.Int(axis.step)), axis.groups));
  }

  // Sinks wait, so that neighbours of the same extents share a loop nest.
  void Add(const Sink& sink) {
    if (!waiting_.empty() &&
        !HaveSameExtents(frame_.type(waiting_[0].tile), frame_.type(sink.tile)))
      Flush();
    waiting_.push_back(sink);
  }

  void Flush(const std::vector<Ahead>& ahead = {}) {
    if (!waiting_.empty()) WriteLoopNest(frame_, std::exchange(waiting_, {}), ahead);
  }

  // What the next task will load and this one will store, of the extents of `type`. A pass that is
  // busy computing can fetch it for nothing.
  std::vector<Ahead> Upcoming(const tile::TileType& type) {
    std::vector<Ahead> upcoming;
    const auto add = [&](tile::Value tile, const tile::Address& at, int64_t rows_on) {
      const auto is_known = [&](tile::Index index) { return Index(index) != nullptr; };
      if (at.col_stride != 1 || at.slice || at.runs || !is_known(at.offset) ||
          !is_known(at.row_stride) || !HaveSameExtents(frame_.type(tile), type))
        return;
      upcoming.push_back({frame_.RowsAt(at).From(e_, e_.Int(rows_on)), frame_.type(tile).dtype});
    };
    for (const tile::Op& op : frame_.kernel().body) {
      if (const auto* load = op.As<op::Load>(); load && !load->ids && !load->format)
        add(load->result, load->from, type.rows);
      if (const auto* store = op.As<op::Store>()) add(store->tile, store->to, 0);
    }
    return upcoming;
  }

  void Copy(tile::Value tile, Rows to) { WriteLoopNest(frame_, {{tile, to}}); }

  Rows CopyToScratch(tile::Value tile) {
    const Rows rows = frame_.AllocateLike(tile);
    Copy(tile, rows);
    return rows;
  }

  void Write(const op::Symbol& symbol) {
    frame_.SetIndex(symbol.result, frame_.Symbol(symbol.index));
  }

  void Write(const op::Block& block) {
    const std::vector<ir::GridAxis>& grid = frame_.kernel().grid;
    const ir::GridAxis& axis = grid[block.axis];
    Value* number = frame_.task();
    for (size_t inner = block.axis + 1; inner < grid.size(); ++inner) {
      number = e_.CreateUDiv(number, TaskCount(inner));
    }
    if (block.axis > 0) number = e_.CreateURem(number, TaskCount(block.axis));
    Value* step = axis.groups == 0 ? Step(block.axis) : e_.Int(1);
    Value* start = e_.CreateMul(number, step);
    frame_.SetIndex(block.start, start);
    frame_.SetIndex(block.size, e_.Min(e_.CreateSub(Size(axis.extent), start), step));
  }

  void Write(const op::Arith& arith) {
    if (arith.op == ScalarOp::kDiv && frame_.RangeOf(arith.operands[0]).lowest >= 0) {
      return frame_.SetIndex(arith.result,
                             e_.Div(Index(arith.operands[0]), *arith.operands[1].constant()));
    }
    const ScalarKind kind = Info(arith.op).kind;
    LlvmValues operands;
    for (tile::Index operand : arith.operands) {
      const bool is_truth =
          kind == ScalarKind::kLogic || (kind == ScalarKind::kSelect && operands.empty());
      operands.push_back(is_truth ? e_.CreateIsNotNull(Index(operand)) : Index(operand));
    }
    Value* result = EmitScalarOp(e_, arith.op, operands, DType::kI64, DType::kI64);
    frame_.SetIndex(arith.result, e_.CreateZExt(result, e_.getInt64Ty()));
  }

  void Write(const op::Read& read) {
    SetIndex(read.result, e_.Load(frame_.kernel().buffers[read.buffer].dtype, 1,
                                  frame_.Element(read.buffer, read.offset)));
  }

  void Write(const op::Write& write) {
    const DType dtype = frame_.kernel().buffers[write.buffer].dtype;
    e_.Store(EmitCast(e_, e_.CreateVectorSplat(1, Index(write.value)), DType::kI64, dtype),
             frame_.Element(write.buffer, write.offset));
  }

  void Write(const op::If& branch) {
    e_.If(e_.CreateIsNotNull(Index(branch.condition)), [&] { Write(branch.body); });
  }

  // Indices are carried in registers, accumulators in place, and other tiles by copying.
  void Write(const op::For& loop) {
    std::vector<op::Carry> indices;
    std::vector<op::Carry> copied;
    LlvmValues inits;
    for (const op::Carry& carry : loop.carries) {
      if (!frame_.kernel().IsTile(carry.init)) {
        indices.push_back(carry);
        inits.push_back(Index(carry.init));
        continue;
      }
      const bool in_place = frame_.type(carry.init).space == tile::Space::kAcc;
      const bool moves_in = frame_.stored(carry.init) && (in_place || IsLastUseOfCarry(carry.init));
      const Rows home = moves_in ? *frame_.stored(carry.init) : CopyToScratch(carry.init);
      frame_.SetStored(carry.inside, home);
      frame_.SetStored(carry.result, home);
      if (!in_place) copied.push_back(carry);
    }
    Value* end = Index(loop.end);
    const op::For* outer = std::exchange(loop_, &loop);
    const LlvmValues results =
        e_.Loop(Index(loop.begin), end, loop.step, inits, [&](Value* start, LlvmValues carried) {
          frame_.SetIndex(loop.start, start);
          frame_.SetIndex(loop.size, e_.Min(e_.CreateSub(end, start), e_.Int(loop.step)));
          for (size_t i = 0; i < indices.size(); ++i)
            frame_.SetIndex(indices[i].inside, carried[i]);
          Write(loop.body);
          HandOver(copied);
          for (size_t i = 0; i < indices.size(); ++i) carried[i] = Index(indices[i].next);
          return carried;
        });
    loop_ = outer;
    for (size_t i = 0; i < indices.size(); ++i) frame_.SetIndex(indices[i].result, results[i]);
  }

  // Whether the tile is what the loop at hand carries, and has no second user.
  bool IsLastUseOfCarry(tile::Value tile) const {
    return loop_ && frame_.residency(tile).users == 1 &&
           std::ranges::count(loop_->carries, tile, &op::Carry::inside) > 0;
  }

  // Whether evaluating the tile reads these rows of scratch.
  bool Reads(tile::Value tile, const Rows& rows) const {
    std::vector<tile::Value> tiles = {tile};
    for (size_t next = 0; next < tiles.size(); ++next) {
      if (const std::optional<Rows>& stored = frame_.stored(tiles[next])) {
        if (stored->base == rows.base) return true;
        continue;
      }
      for (tile::Value operand : TileOperands(frame_.kernel(), frame_.recipe(tiles[next]))) {
        if (!llvm::is_contained(tiles, operand)) tiles.push_back(operand);
      }
    }
    return false;
  }

  // A carry is overwritten once no other reads it. Where they read each other, all are set aside.
  void HandOver(const std::vector<op::Carry>& carries) {
    std::vector<Sink> waiting;
    for (const op::Carry& carry : carries)
      waiting.push_back({carry.next, *frame_.stored(carry.inside)});
    const auto is_read = [&](const Sink& sink) {
      return llvm::any_of(waiting, [&](const Sink& other) {
        return &other != &sink && Reads(other.tile, sink.to);
      });
    };
    for (auto sink = llvm::find_if_not(waiting, is_read); sink != waiting.end();
         sink = llvm::find_if_not(waiting, is_read)) {
      const std::optional<Rows>& stored = frame_.stored(sink->tile);
      if (!stored || stored->base != sink->to.base) Copy(sink->tile, sink->to);
      waiting.erase(sink);
    }
    for (const Sink& sink : waiting) frame_.SetStored(sink.tile, CopyToScratch(sink.tile));
    for (const Sink& sink : waiting) Copy(sink.tile, sink.to);
  }

  // What was computed here and stored is read back, which is cheaper than computing it again.
  void Write(const op::Store& store) {
    if (store.quantized_for) return matmuls_.WriteQuantizedRows(store);
    if (const auto offered = destinations_.find(&store);
        offered != destinations_.end() &&
        frame_.InMemory(store.tile)->base == offered->second.base) {
      return;
    }
    if (IsTransposed(frame_.type(store.tile), store.to)) {
      const Rows scratch = frame_.AllocateLike(store.tile);
      Add({store.tile, scratch});
      Flush();
      return StoreTransposedTile(frame_, store.tile, scratch, store.to);
    }
    Sink sink{store.tile, frame_.RowsAt(store.to), store.to.col_stride};
    sink.address = &store.to;
    if (store.to.col_stride == 1 && llvm::is_contained(computed_here_, store.tile))
      sink.defines = store.tile;
    Add(sink);
  }

  void Write(const op::Reduce& reduce) {
    Add({reduce.tile, frame_.AllocateLike(reduce.result), 1, reduce.op, reduce.result});
    const bool busy =
        llvm::any_of(waiting_, [&](const Sink& sink) { return frame_.residency(sink.tile).kept; });
    Flush(busy ? Upcoming(frame_.type(reduce.tile)) : std::vector<Ahead>());
  }

  void Write(const op::Collapse& collapse) {
    const DType dtype = frame_.type(collapse.tile).dtype;
    Value* none =
        llvm::ConstantInt::getSigned(e_.VectorOf(dtype, 1), IntegerIdentity(collapse.op, dtype));
    const auto step = [&](Value* row, const LlvmValues& so_far) {
      Value* element = RowReader(frame_, collapse.tile, row).Read(e_.Int(0), 1);
      return LlvmValues{EmitScalarOp(e_, collapse.op, {element, so_far[0]}, dtype, dtype)};
    };
    SetIndex(collapse.result,
             e_.Loop(e_.Int(0), Index(frame_.type(collapse.tile).valid_rows), 1, {none}, step)[0]);
  }

  void Write(const op::Scan& scan) {
    Flush();
    WriteScan(frame_, scan);
  }

  void Write(const op::Argsort& sort) {
    Flush();
    WriteArgsort(frame_, sort);
  }

  // Where the ops that follow a matmul store its result, if they do nothing else with it. They
  // compute that address only later, so its arithmetic is done here too.
  std::optional<Rows> DestinationOf(tile::Value result, absl::Span<const tile::Op> later) {
    for (const tile::Op& op : later) {
      if (frame_.residency(result).users != 1) break;
      if (const auto* arith = op.As<op::Arith>()) {
        Write(*arith);
      } else if (const auto* move = op.As<op::Move>(); move && move->tile == result) {
        result = move->result;
      } else {
        const auto* store = op.As<op::Store>();
        if (!store || store->tile != result || store->adds || store->quantized_for) break;
        const tile::Address& to = store->to;
        const bool is_read = frame_.kernel().buffers[to.buffer].access != tile::Access::kOut;
        if (is_read || to.col_stride != 1 || to.runs) break;
        return destinations_[store] = frame_.RowsAt(to);
      }
    }
    return std::nullopt;
  }

  // Every other op is a recipe, evaluated by the loops that need it.
  void Define(tile::Value tile, const tile::Op& recipe) {
    frame_.SetRecipe(tile, recipe);
    const auto* load = recipe.As<op::Load>();
    if (load && load->format && frame_.type(tile).space == tile::Space::kVec) {
      frame_.SetStored(tile, frame_.AllocateLike(tile));
      WriteDequantized(frame_, *load, *frame_.stored(tile));
    } else if (const std::optional<Rows> staged = load ? StageLoad(frame_, *load) : std::nullopt) {
      frame_.SetStored(tile, *staged);
    } else if (frame_.residency(tile).kept) {
      Add({.tile = tile, .to = frame_.AllocateLike(tile), .defines = tile});
    } else if (recipe.As<op::Map>()) {
      computed_here_.push_back(tile);
    }
  }

  void Write(const tile::Region& region) {
    const std::vector<tile::Value> outer = std::exchange(computed_here_, {});
    for (const tile::Op& op : region) {
      const auto* store = op.As<op::Store>();
      if (BodyOf(op) || (store && store->quantized_for) || op.As<op::Mma>() ||
          op.As<op::Collapse>() || op.As<op::Read>() || op.As<op::Write>())
        Flush();
      std::visit(
          [&](const auto& kind) {
            if constexpr (std::is_same_v<decltype(kind), const op::Mma&>) {
              const auto later = absl::MakeSpan(region).subspan(&op - region.data() + 1);
              matmuls_.Write(kind, DestinationOf(kind.result, later));
            } else if constexpr (requires { this->Write(kind); }) {
              Write(kind);
            } else {
              Define(kind.result, op);
            }
          },
          op.kind);
    }
    Flush();
    computed_here_ = outer;
  }

  Emitter& e_;
  Frame frame_;
  MatmulWriter matmuls_;
  const op::For* loop_ = nullptr;  // The innermost that is being written.
  std::vector<Sink> waiting_;
  std::map<const op::Store*, Rows> destinations_;  // That matmuls were offered.
  std::vector<tile::Value> computed_here_;         // The maps of the region at hand.
};

llvm::GlobalVariable* AddConstant(llvm::Module& module, llvm::Constant* value, const char* name,
                                  llvm::GlobalValue::LinkageTypes linkage) {
  return new llvm::GlobalVariable(module, value->getType(), /*isConstant=*/true, linkage, value,
                                  name);
}

}  // namespace

std::unique_ptr<llvm::Module> GenerateLlvm(const tile::Module& source, const Isa& isa,
                                           llvm::LLVMContext& context) {
  auto module = std::make_unique<llvm::Module>("tilejit", context);
  std::vector<llvm::Constant*> functions;
  int64_t scratch_bytes = 0;
  llvm::IRBuilder<> types(context);
  llvm::Type* pointer = types.getPtrTy();
  for (const tile::Kernel& kernel : source.kernels) {
    Emitter e(*module, isa, kernel.name,
              {pointer, pointer, pointer, types.getInt64Ty(), types.getInt64Ty()});
    scratch_bytes = std::max(scratch_bytes, KernelWriter(e, kernel).Write());
    functions.push_back(e.function());
  }
  llvm::Constant* list =
      llvm::ConstantArray::get(llvm::ArrayType::get(types.getPtrTy(), functions.size()), functions);
  llvm::Constant* table = llvm::ConstantStruct::getAnon(
      {types.getInt64(scratch_bytes), types.getInt64(functions.size()),
       AddConstant(*module, list, "kernel.list", llvm::GlobalValue::PrivateLinkage)});
  AddConstant(*module, table, kKernelTableSymbol, llvm::GlobalValue::ExternalLinkage);
  return module;
}

}  // namespace tilejit::cpu
