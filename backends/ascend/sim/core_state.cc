#include "backends/ascend/sim/core_state.h"

#include <bit>

#include "backends/ascend/program/chip.h"
#include "ir/support/status.h"

namespace tilejit::ascend::sim {

CoreState::CoreState(Chip chip, const Kernel& kernel, const LaunchRequest& request,
                     Timeline& timeline)
    : chip_(chip),
      kernel_(kernel),
      request_(request),
      timeline_(timeline),
      id_(timeline.id()),
      variables_(body().variables.size()),
      tiles_(body().tiles.size()),
      pipes_(chip, timeline),
      global_(kernel, request.buffers, pipes_) {}

int64_t CoreState::Evaluate(const Expr& expr) {
  if (expr.kind == Expr::kConstant) return expr.value;
  if (expr.kind == Expr::kVariable) return variables_[expr.value];
  if (expr.kind == Expr::kSymbol) return request_.symbols[expr.value];
  if (expr.kind == Expr::kBlock) return id_.block;
  if (expr.kind == Expr::kBlocks) return id_.blocks;
  if (expr.kind == Expr::kSubBlock) return id_.sub_block;
  if (expr.kind == Expr::kTasks) return request_.tasks;
  const int64_t a = Evaluate(expr.operands[0]);
  if (expr.kind == Expr::kSelect) return Evaluate(expr.operands[a != 0 ? 1 : 2]);
  if (expr.kind == Expr::kAnd && a == 0) return 0;
  if (expr.kind == Expr::kOr && a != 0) return 1;
  const int64_t b = Evaluate(expr.operands[1]);
  if (expr.kind == Expr::kDiv || expr.kind == Expr::kRem) {
    divides_ += !expr.operands[1].constant() || !std::has_single_bit(static_cast<uint64_t>(b));
  }
  const std::optional<int64_t> result = Apply(expr.kind, a, b);
  if (!result) {
    scalar_status_.Update(Fault(a, " ", SyntaxOf(expr.kind).spelling, " ", b, " has no result"));
  }
  return result.value_or(0);
}

absl::Status CoreState::Declare(TileId id) {
  const Tile& type = body()[id];
  const int64_t offset = Evaluate(type.address);
  if (offset < -kMaxSymbol || offset > kMaxSymbol) {
    return Fault("out of bounds: the address is ", offset);
  }
  LiveTile& tile = tiles_[static_cast<int>(id)];
  tile = {&type,
          offset + (type.owner ? (*this)[*type.owner].address : 0),
          {Evaluate(type.valid_rows), Evaluate(type.valid_cols)}};
  if (CoreOf(type.space) != id_.kind) return Fault("this core has no ", Name(type.space));
  const Shape unit = tile.unit();
  if (type.rows % unit.rows != 0 || type.cols % unit.cols != 0 ||
      RequiredLayout(chip_, type.space).value_or(type.layout) != type.layout ||
      (type.space == Space::kAcc && ByteSize(type.type) != 4)) {
    return Fault("the chip has no such tile");
  }
  return absl::OkStatus();
}

absl::Status CoreState::TouchRange(Space space, int64_t begin, int64_t end, const Access& access) {
  const BufferSize size = SizeOf(chip_, space);
  if (begin < 0 || end > size.usable) {
    const bool inside = begin >= 0 && end <= size.physical;
    return Fault("out of bounds: bytes ", begin, " to ", end, " of ", Name(space), ", which has ",
                 size.physical, inside ? ", reach into the library's scratch" : "");
  }
  if (space == Space::kUb && begin < lent_[1] && lent_[0] < end) {
    return Fault("race on ub: the cube may be writing the hand-over's slot");
  }
  Memory& memory = memories_[static_cast<int>(space)];
  if (end > memory.data.size()) {
    for (std::vector<uint8_t>* bytes : {&memory.data, &memory.poison}) {
      bytes->reserve(size.usable);
      bytes->resize(end, 0xff);
    }
  }
  const std::optional<Access> rival = memory.log.Record(begin, end, access, pipes_);
  return rival ? RaceFault(*rival, access, Name(space)) : absl::OkStatus();
}

absl::StatusOr<Surface> CoreState::Touch(Space space, const Grid& grid, Shape shape,
                                         const Access& access) {
  if (shape.rows * shape.cols * grid.element_bytes() > SizeOf(chip_, space).physical) {
    return Fault("out of bounds: ", shape.rows, " x ", shape.cols, " elements do not fit in ",
                 Name(space));
  }
  if (access.event.pipe != Pipe::kS && grid.Address(0, 0) % AlignmentOf(space) != 0) {
    return Fault("hang: address ", grid.Address(0, 0), " is not a multiple of ",
                 AlignmentOf(space));
  }
  absl::Status status;
  grid.ForEachRange(shape, [&](int64_t begin, int64_t end) {
    status = TouchRange(space, begin, end, access);
    return status.ok();
  });
  TJ_RETURN_IF_ERROR(status);
  Memory& memory = memories_[static_cast<int>(space)];
  return Surface{grid, shape, memory.data.data(), memory.poison.data()};
}

absl::StatusOr<Surface> CoreState::WritePadded(Space space, const Grid& grid, Shape shape,
                                               Shape padded) {
  TJ_ASSIGN_OR_RETURN(Surface surface, Write(space, grid, padded));
  if (padded.rows != shape.rows || padded.cols != shape.cols) Poison(surface);
  surface.shape = shape;
  return surface;
}

absl::StatusOr<GlobalPlace> CoreState::Resolve(const GlobalView& view) {
  const GlobalPlace place{view, view.slice ? Evaluate(*view.slice) : 0, Evaluate(view.offset),
                          Evaluate(view.stride)};
  TJ_RETURN_IF_ERROR(scalar_status_);
  return place;
}

absl::StatusOr<Surface> CoreState::TouchGlobal(const GlobalView& view, Shape shape, bool writes) {
  TJ_ASSIGN_OR_RETURN(const GlobalPlace place, Resolve(view));
  return global_.Touch(place, shape, {event_, writes});
}

absl::StatusOr<Surface> CoreState::LocateGlobal(const GlobalView& view, Shape shape) {
  TJ_ASSIGN_OR_RETURN(const GlobalPlace place, Resolve(view));
  return global_.Locate(place, shape);
}

}  // namespace tilejit::ascend::sim
