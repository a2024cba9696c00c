#include "backends/cpu/codegen.h"

#include "llvm/IR/Module.h"

#include "backends/cpu/kernel_table.h"
#include "backends/cpu/product/products.h"
#include "backends/cpu/row_reader.h"
#include "backends/cpu/scalar_ops.h"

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
      : e_(e), frame_(e, kernel), products_(frame_) {}

  // Returns the scratch bytes that a task needs.
  int64_t Write() {
    Write(frame_.kernel().body);
    e_.CreateRetVoid();
    return frame_.scratch_bytes();
  }

 private:
  Value* Index(tile::Index index) const { return frame_.Index(index); }

  Value* Size(const ir::Dim& size) {
    Value* sum = e_.Int(0);
    for (const ir::Dim::Term& term : size.terms()) {
      Value* product = e_.Int(term.coefficient);
      for (int symbol : term.symbols) product = e_.CreateMul(frame_.Symbol(symbol), product);
      sum = e_.CreateAdd(product, sum);
    }
    return sum;
  }

  // ir::GridAxis::TaskCount, at run time.
  Value* TaskCount(const ir::GridAxis& axis) {
    Value* extent = Size(axis.extent);
    if (axis.groups == 0) return e_.CeilDiv(extent, axis.step);
    return e_.Min(extent, e_.Add(e_.CreateUDiv(extent, e_.Int(axis.step)), axis.groups));
  }

  void ForEachRow(tile::Value tile, absl::FunctionRef<void(Value*, RowReader&)> body) {
    e_.Loop(e_.Int(0), Index(frame_.type(tile).valid_rows), 1, [&](Value* row) {
      RowReader reader(frame_, tile, row);
      body(row, reader);
    });
  }

  void Copy(tile::Value tile, Rows to, tile::Index col_stride = 1) {
    const tile::TileType& type = frame_.type(tile);
    ForEachRow(tile, [&](Value* row, RowReader& reader) {
      const Rows columns{to.Row(e_, row), frame_.Bytes(col_stride, type.dtype)};
      ForEachVector(frame_, type.valid_cols, [&](Value* col, int lanes) {
        Value* vector = reader.Read(col, lanes);
        if (col_stride == 1) return e_.Store(vector, columns.Row(e_, col));
        for (int lane = 0; lane < lanes; ++lane) {
          e_.Store(e_.Shuffle(vector, vector, 1, [lane](int) { return lane; }),
                   columns.Row(e_, e_.Add(col, lane)));
        }
      });
    });
  }

  Rows Allocate(tile::Value tile) {
    const tile::TileType& type = frame_.type(tile);
    return frame_.AllocateRows(type.rows, type.cols, type.dtype);
  }

  Rows CopyToScratch(tile::Value tile) {
    const Rows rows = Allocate(tile);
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
      number = e_.CreateUDiv(number, TaskCount(grid[inner]));
    }
    if (block.axis > 0) number = e_.CreateURem(number, TaskCount(axis));
    const int64_t step = axis.groups == 0 ? axis.step : 1;
    Value* start = e_.Mul(number, step);
    frame_.SetIndex(block.start, start);
    frame_.SetIndex(block.size, e_.Min(e_.CreateSub(Size(axis.extent), start), e_.Int(step)));
  }

  void Write(const op::Arith& arith) {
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
    Value* single = e_.Load(frame_.kernel().buffers[read.buffer].dtype, 1,
                            frame_.Element(read.buffer, read.offset));
    frame_.SetIndex(read.result,
                    e_.CreateSExt(e_.CreateExtractElement(single, uint64_t{0}), e_.getInt64Ty()));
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
      const Rows home = in_place ? *frame_.stored(carry.init) : CopyToScratch(carry.init);
      frame_.SetStored(carry.inside, home);
      frame_.SetStored(carry.result, home);
      if (!in_place) copied.push_back(carry);
    }
    Value* end = Index(loop.end);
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
    for (size_t i = 0; i < indices.size(); ++i) frame_.SetIndex(indices[i].result, results[i]);
  }

  // One carry's recipe may read another, so none is overwritten until all are evaluated.
  void HandOver(const std::vector<op::Carry>& carries) {
    for (const op::Carry& carry : carries) {
      if (carries.size() > 1 && !frame_.stored(carry.next)) {
        frame_.SetStored(carry.next, CopyToScratch(carry.next));
      }
    }
    for (const op::Carry& carry : carries) Copy(carry.next, *frame_.stored(carry.inside));
  }

  void Write(const op::Store& store) {
    const tile::Address& to = store.to;
    Copy(store.tile,
         {frame_.Element(to.buffer, to.offset, to.slice),
          frame_.Bytes(to.row_stride, frame_.type(store.tile).dtype)},
         to.col_stride);
  }

  void Write(const op::Reduce& reduce) {
    const tile::TileType& type = frame_.type(reduce.tile);
    const VectorPlan plan = PlanVectors(frame_, type.valid_cols);
    const auto combine = [&](Value* a, Value* b) {
      return EmitScalarOp(e_, reduce.op, {a, b}, type.dtype, type.dtype);
    };
    llvm::Type* vector = e_.VectorOf(type.dtype, plan.lanes);
    Value* identity = IsFloat(type.dtype) ? llvm::ConstantFP::get(vector, FloatIdentity(reduce.op))
                                          : llvm::ConstantInt::getSigned(
                                                vector, IntegerIdentity(reduce.op, type.dtype));
    Value* end = Index(type.valid_cols);
    Value* whole = plan.has_tail ? e_.RoundDown(end, plan.lanes) : end;
    const Rows result = Allocate(reduce.result);

    ForEachRow(reduce.tile, [&](Value* row, RowReader& reader) {
      const auto fold = [&](Value* begin, Value* stop, Value* init) {
        const int lanes = LaneCount(init);
        // The new value goes first: the test for NaN is then off the loop's critical path.
        return e_.Loop(begin, stop, lanes, {init}, [&](Value* col, const LlvmValues& so_far) {
          return LlvmValues{combine(reader.Read(col, lanes), so_far[0])};
        })[0];
      };
      Value* total = fold(e_.Int(0), whole, identity);
      for (int half = plan.lanes / 2; half > 0; half /= 2) {
        total = combine(e_.Shuffle(total, total, half, [](int lane) { return lane; }),
                        e_.Shuffle(total, total, half, [half](int lane) { return lane + half; }));
      }
      e_.Store(plan.has_tail ? fold(whole, end, total) : total, result.Row(e_, row));
    });
    frame_.SetStored(reduce.result, result);
  }

  void Write(const op::Mma& mma) { products_.Write(mma); }

  // Every other op is a recipe, evaluated by the loops that need it.
  void Define(tile::Value tile, const tile::Op& recipe) {
    frame_.SetRecipe(tile, recipe);
    if (frame_.residency(tile).kept || frame_.type(tile).space == tile::Space::kAcc) {
      frame_.SetStored(tile, CopyToScratch(tile));
    }
  }

  void Write(const tile::Region& region) {
    for (const tile::Op& op : region) {
      std::visit(
          [&](const auto& kind) {
            if constexpr (requires { this->Write(kind); }) {
              Write(kind);
            } else {
              Define(kind.result, op);
            }
          },
          op.kind);
    }
  }

  Emitter& e_;
  Frame frame_;
  ProductWriter products_;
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
    Emitter e(*module, isa, kernel.name, {pointer, pointer, pointer, types.getInt64Ty()});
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
