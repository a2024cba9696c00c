#pragma once

#include <array>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"

#include "backends/ascend/program/program.h"
#include "backends/ascend/sim/access_log.h"
#include "backends/ascend/sim/global_memory.h"
#include "backends/ascend/sim/surface.h"
#include "backends/ascend/sim/timeline.h"
#include "backends/backend.h"

namespace tilejit::ascend::sim {

// A tile as it was when its declaration last ran.
struct LiveTile {
  // At the pitch of its box, or of another one.
  Grid grid() const { return GridFor(box()); }
  Grid GridFor(Shape box) const { return {type->space, type->type, type->layout, address, box}; }
  Shape box() const { return {type->rows, type->cols}; }
  Shape unit() const { return Grid::Unit(type->space, type->type, type->layout); }
  // `shape`, rounded up to whole fractals or 32-byte blocks.
  Shape Padded(Shape shape) const {
    return {RoundUp(shape.rows, unit().rows), RoundUp(shape.cols, unit().cols)};
  }

  const Tile* type = nullptr;
  int64_t address = 0;
  Shape valid{};
};

// All that one core holds. Every access to memory goes through it, and is checked for bounds and
// races before a byte moves.
class CoreState {
 public:
  CoreState(Chip chip, const Kernel& kernel, const LaunchRequest& request, Timeline& timeline);
  CoreState(const CoreState&) = delete;

  Chip chip() const { return chip_; }
  const Kernel& kernel() const { return kernel_; }
  const Body& body() const { return *kernel_.body(id_.kind); }
  const CoreId& id() const { return id_; }
  Timeline& timeline() { return timeline_; }
  Pipes& pipes() { return pipes_; }
  GlobalMemory& global() { return global_; }
  const GlobalMemory& global() const { return global_; }

  // Gives 0 if the arithmetic fails, and scalar_status() says so from then on.
  int64_t Evaluate(const Expr& expr);
  const absl::Status& scalar_status() const { return scalar_status_; }
  // Returns how many divides Evaluate has made since the last call. A shift is not counted.
  int64_t TakeDivides() { return std::exchange(divides_, 0); }
  int64_t& operator[](VariableId id) { return variables_[static_cast<int>(id)]; }

  absl::Status Declare(TileId id);
  const LiveTile& operator[](TileId id) const { return tiles_[static_cast<int>(id)]; }

  // Starts an instruction. The accesses that follow are its own.
  void Begin(Pipe pipe, int line) { event_ = pipes_.Issue(pipe, line); }
  const Event& event() const { return event_; }
  Pipe pipe() const { return event_.pipe; }
  int line() const { return event_.line; }

  absl::StatusOr<Surface> Read(Space space, const Grid& grid, Shape shape) {
    return Touch(space, grid, shape, {event_, /*writes=*/false});
  }
  absl::StatusOr<Surface> Write(Space space, const Grid& grid, Shape shape) {
    return Touch(space, grid, shape, {event_, /*writes=*/true});
  }
  // The hardware writes whole blocks, so this also poisons the rest of `padded`.
  absl::StatusOr<Surface> WritePadded(Space space, const Grid& grid, Shape shape, Shape padded);
  absl::StatusOr<Surface> TouchGlobal(const GlobalView& view, Shape shape, bool writes);
  absl::StatusOr<Surface> LocateGlobal(const GlobalView& view, Shape shape);

  // While the cube owns these bytes of UB, any access to them is a race.
  void LendToCube(int64_t begin, int64_t end) { lent_ = {begin, end}; }

 private:
  struct Memory {
    // Both grow up to the highest address in use, and never move.
    std::vector<uint8_t> data;
    std::vector<uint8_t> poison;
    AccessLog log;
  };

  absl::StatusOr<GlobalPlace> Resolve(const GlobalView& view);
  absl::StatusOr<Surface> Touch(Space space, const Grid& grid, Shape shape, const Access& access);
  absl::Status TouchRange(Space space, int64_t begin, int64_t end, const Access& access);

  Chip chip_;
  const Kernel& kernel_;
  const LaunchRequest& request_;
  Timeline& timeline_;
  CoreId id_;
  std::vector<int64_t> variables_;
  absl::Status scalar_status_;
  int64_t divides_ = 0;
  std::vector<LiveTile> tiles_;
  Pipes pipes_;
  Event event_;
  std::array<Memory, kCount<Space>> memories_;
  std::array<int64_t, 2> lent_{};
  GlobalMemory global_;
};

}  // namespace tilejit::ascend::sim
