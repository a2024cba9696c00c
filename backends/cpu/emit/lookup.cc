#include "backends/cpu/emit/lookup.h"

#include <algorithm>
#include <array>

#include "llvm/IR/IntrinsicsAArch64.h"
#include "llvm/IR/IntrinsicsX86.h"
#include "llvm/IR/Module.h"

#include "backends/cpu/emit/lanes.h"

namespace tilejit::cpu {
namespace {

using llvm::Value;

// Past so many permutes, a load for each lane is faster.
constexpr int kMostPermutes = 8;

Value* ConstantWords(Emitter& e, absl::Span<const int32_t> words, int lanes) {
  std::vector<uint32_t> repeated(lanes);
  for (int lane = 0; lane < lanes; ++lane) repeated[lane] = words[lane % words.size()];
  return llvm::ConstantDataVector::get(e.getContext(), repeated);
}

// How many entries one permute chooses from.
int PermuteReach(const Isa& isa) {
  if (isa.emulated) return 0;
  return isa.Has("+avx512f") ? 32 : isa.Has("+avx2") ? 8 : 0;
}

// On one whole vector. Each further bit of the index chooses between two halves of the table.
Value* Permute(Emitter& e, absl::Span<const int32_t> table, Lanes indices) {
  const int lanes = e.isa().lanes;
  const size_t half = table.size() / 2;
  llvm::Type* type = e.VectorOf(ir::DType::kI32, lanes);
  if (std::ssize(table) > PermuteReach(e.isa())) {
    const Lanes low = indices.Masked(static_cast<int32_t>(half)).Equals(indices.Of(0));
    Value* lower = Permute(e, table.first(half), indices);
    return e.CreateSelect(low, lower, Permute(e, table.subspan(half), indices));
  }
  if (std::ssize(table) > lanes) {
    return e.CreateIntrinsic(
        type, llvm::Intrinsic::x86_avx512_vpermi2var_d_512,
        {ConstantWords(e, table, lanes), indices, ConstantWords(e, table.subspan(half), lanes)});
  }
  return e.CreateIntrinsic(
      type,
      lanes == 16 ? llvm::Intrinsic::x86_avx512_permvar_si_512 : llvm::Intrinsic::x86_avx2_permd,
      {ConstantWords(e, table, lanes), indices});
}

Value* TableInMemory(Emitter& e, absl::Span<const int32_t> table) {
  llvm::Constant* entries =
      llvm::ConstantDataArray::get(e.getContext(), llvm::ArrayRef(table.data(), table.size()));
  for (llvm::GlobalVariable& known : e.module().globals()) {
    if (known.hasInitializer() && known.getInitializer() == entries) return &known;
  }
  return new llvm::GlobalVariable(e.module(), entries->getType(), /*isConstant=*/true,
                                  llvm::GlobalValue::PrivateLinkage, entries, "table");
}

// The indices pass through the stack, which costs less than extracting each from its vector.
Value* LoadEach(Emitter& e, absl::Span<const int32_t> table, Lanes indices) {
  const int lanes = LaneCount(indices);
  Value* entries = TableInMemory(e, table);
  Value* parked = e.StackBytes(int64_t{lanes} * kWordBytes);
  e.Store(indices.Masked(static_cast<int32_t>(table.size()) - 1), parked);
  LlvmValues addresses;
  for (int lane = 0; lane < lanes; ++lane) {
    Value* index =
        e.CreateLoad(e.getInt32Ty(), e.At(parked, lane * kWordBytes), /*isVolatile=*/true);
    addresses.push_back(e.At(entries, e.CreateZExt(index, e.getInt64Ty()), kWordBytes));
  }
  return e.Gather(ir::DType::kI32, addresses);
}

}  // namespace

bool FitsPermutes(const Isa& isa, int64_t words) {
  return words <= kMostPermutes * PermuteReach(isa);
}

Value* LookUpBatch(Emitter& e, absl::Span<const int32_t> table, const LlvmValues& indices) {
  const int lanes = e.isa().lanes, bytes = lanes * kWordBytes;
  Value* entries = TableInMemory(e, table);
  Value* batch = e.StackBytes(std::ssize(indices) * bytes);
  for (const auto [i, vector] : llvm::enumerate(indices)) e.Store(vector, e.At(batch, i * bytes));
  e.Loop(e.Int(0), e.Int(std::ssize(indices)), 1, [&](Value* i) {
    for (int lane = 0; lane < lanes; ++lane) {
      Value* place = e.At(e.At(batch, i, bytes), lane * kWordBytes);
      Value* index = e.CreateZExt(e.CreateLoad(e.getInt32Ty(), place), e.getInt64Ty());
      e.CreateStore(e.CreateLoad(e.getInt32Ty(), e.At(entries, index, kWordBytes)), place);
    }
  });
  return batch;
}

Value* LookUpWords(Emitter& e, absl::Span<const int32_t> table, Value* indices) {
  const int count = LaneCount(indices), lanes = e.isa().lanes;
  if (!FitsPermutes(e.isa(), std::ssize(table))) return LoadEach(e, table, {e, indices});
  LlvmValues parts;
  for (int first = 0; first < count; first += lanes) {
    Value* whole = e.Shuffle(indices, indices, lanes, [&](int i) { return (first + i) % count; });
    parts.push_back(Permute(e, table, {e, whole}));
  }
  return e.Part(e.Join(parts), 0, count);
}

Value* LookUpHalves(Emitter& e, absl::Span<const uint16_t> table, Value* indices) {
  const int count = LaneCount(indices);
  if (e.isa().emulated || !e.isa().Has("+avx512bw")) {
    Value* wide = e.CreateZExt(indices, e.VectorOf(ir::DType::kI32, count));
    return e.CreateTrunc(LookUpWords(e, std::vector<int32_t>(table.begin(), table.end()), wide),
                         indices->getType());
  }
  std::vector<uint16_t> repeated(count);
  for (int i = 0; i < count; ++i) repeated[i] = table[i % table.size()];
  return e.CreateIntrinsic(indices->getType(), llvm::Intrinsic::x86_avx512_permvar_hi_512,
                           {llvm::ConstantDataVector::get(e.getContext(), repeated), indices});
}

Value* LookUpBytes(Emitter& e, absl::Span<const uint8_t> table, Value* indices) {
  const Isa& isa = e.isa();
  const int count = LaneCount(indices);
  const bool on_arm = isa.machine.family == Isa::Family::kArm;
  if (isa.emulated || (!on_arm && !isa.Has("+avx2"))) {
    const Lanes index(e, indices);
    Lanes found = index.Of(static_cast<int8_t>(table[0]));
    for (int i = 1; i < std::ssize(table); ++i) {
      found = index.Equals(index.Of(i)).Select(index.Of(static_cast<int8_t>(table[i])), found);
    }
    return found;
  }
  if (count > isa.lanes * kWordBytes) {
    return e.Join({LookUpBytes(e, table, e.Part(indices, 0, count / 2)),
                   LookUpBytes(e, table, e.Part(indices, count / 2, count / 2))});
  }
  std::vector<uint8_t> repeated(count);
  for (int i = 0; i < count; ++i) repeated[i] = table[i % table.size()];
  constexpr std::array kByWidth = {llvm::Intrinsic::x86_ssse3_pshuf_b_128,
                                   llvm::Intrinsic::x86_avx2_pshuf_b,
                                   llvm::Intrinsic::x86_avx512_pshuf_b_512};
  const llvm::Intrinsic::ID shuffle =
      on_arm ? llvm::Intrinsic::ID{llvm::Intrinsic::aarch64_neon_tbl1} : kByWidth[count / 32];
  return e.CreateIntrinsic(indices->getType(), shuffle,
                           {llvm::ConstantDataVector::get(e.getContext(), repeated), indices});
}

}  // namespace tilejit::cpu
