#include "backends/cpu/emit/frame.h"

#include <algorithm>
#include <cstddef>

#include "backends/backend.h"

namespace tilejit::cpu {
namespace {

enum Parameter : uint8_t { kBuffers, kSymbols, kScratch, kTask, kHalvings };

}  // namespace

Frame::Frame(Emitter& e, const tile::Kernel& kernel)
    : e_(e), kernel_(kernel), ranges_(kernel), residency_(PlanResidency(kernel)), slots_(kernel) {
  for (size_t i = 0; i < kernel.buffers.size(); ++i) {
    llvm::Value* field =
        e.At(e.function()->getArg(kBuffers), i * sizeof(Buffer) + offsetof(Buffer, data));
    buffers_.push_back(e.CreateLoad(e.getPtrTy(), field, kernel.buffers[i].name));
  }
}

llvm::Value* Frame::Symbol(int index) {
  return e_.CreateLoad(e_.getInt64Ty(),
                       e_.At(e_.function()->getArg(kSymbols), index * sizeof(int64_t)));
}

llvm::Value* Frame::task() const { return e_.function()->getArg(kTask); }

llvm::Value* Frame::halvings() const { return e_.function()->getArg(kHalvings); }

llvm::Value* Frame::Index(tile::Index index) const {
  return index.constant() ? e_.Int(*index.constant()) : slots_[*index.value()].index;
}

llvm::Value* Frame::Element(int buffer, tile::Index offset, std::optional<tile::Index> slice) {
  llvm::Value* base = buffers_[buffer];
  if (slice) base = e_.CreateLoad(e_.getPtrTy(), e_.At(base, Index(*slice), sizeof(void*)));
  return e_.At(base, Bytes(offset, kernel_.buffers[buffer].dtype));
}

Rows Frame::RowsAt(const tile::Address& at) {
  Rows rows = LinesAt(at, at.row_stride);
  if (at.runs) {
    rows.run = *at.runs->rows.constant();
    rows.run_pitch = Bytes(at.runs->stride, kernel_.buffers[at.buffer].dtype);
  }
  return rows;
}

tile::Value Frame::BeforeMoves(tile::Value value) const {
  const auto* move = stored(value) ? nullptr : recipe(value).As<tile::op::Move>();
  return move ? BeforeMoves(move->tile) : value;
}

std::optional<Rows> Frame::InMemory(tile::Value value) {
  value = BeforeMoves(value);
  std::optional<Rows> rows = stored(value);
  const auto* load = rows ? nullptr : recipe(value).As<tile::op::Load>();
  if (load && !load->ids && !load->format && !load->packed && load->from.col_stride == 1) {
    rows = RowsAt(load->from);
  }
  return rows && rows->run == 0 ? rows : std::nullopt;
}

llvm::Value* Frame::Allocate(int64_t bytes) {
  llvm::Value* start = e_.At(e_.function()->getArg(kScratch), scratch_used_);
  scratch_used_ += ir::RoundUp(bytes, kCacheLine);
  scratch_peak_ = std::max(scratch_peak_, scratch_used_);
  return start;
}

Rows Frame::AllocateRows(int64_t rows, int64_t cols, ir::DType dtype) {
  int64_t pitch = ir::RoundUp(cols * ByteSize(dtype),
                              std::max(kCacheLine, e_.isa().panel_width() * kWordBytes));
  // At an even number of lines, the rows of a block would compete for the same cache sets.
  if (pitch / kCacheLine % 2 == 0) pitch += kCacheLine;
  return {Allocate(rows * pitch), e_.Int(pitch)};
}

Rows Frame::AllocateLike(tile::Value tile) {
  const tile::TileType& like = type(tile);
  if (like.cols > 1 || like.space != tile::Space::kVec)
    return AllocateRows(like.rows, like.cols, like.dtype);
  return {Allocate(like.rows * ByteSize(like.dtype)), e_.Int(ByteSize(like.dtype))};
}

void Frame::WithTemporaryScratch(absl::FunctionRef<void()> body) {
  const int64_t used = scratch_used_;
  body();
  scratch_used_ = used;
}

}  // namespace tilejit::cpu
