#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"

#include "backends/ascend/check/prover.h"
#include "backends/ascend/program/program.h"

// A body, reduced to what the rules that span statements need.
namespace tilejit::ascend::check {

struct Extents {
  Value rows;
  Value cols;
  auto operator<=>(const Extents&) const = default;
};

// How one of the cube's instructions takes a tile's elements to be laid out.
struct Packing {
  Layout layout;
  int element_bytes;
  Value address;
  Value pitch;  // Before it is rounded up to `pitch_unit`.
  int64_t pitch_unit;
  bool pitch_matters;  // Not if all the elements are in the first run of fractals.
  Extents extents;
  auto operator<=>(const Packing&) const = default;
};

// Bytes [begin, end) cover all that the access may touch, whatever the run-time values.
struct Access {
  Space space;
  int64_t begin;
  int64_t end;
  bool writes;
  std::optional<TileId> tile;
  std::optional<Packing> packing;
  bool sweeps = false;  // Each trip of the innermost loop touches other bytes.
};

struct GlobalAccess {
  int buffer;
  bool writes;
  bool adds = false;  // So it reads too.
};

struct Step {
  const Statement* statement;
  Facts facts;
  Pipe pipe = Pipe::kS;
  std::vector<Access> accesses;  // Reads before writes.
  std::optional<GlobalAccess> global;
  // A loop's begin, end and step; a condition; the valid rows and columns of a hand-over.
  std::vector<Value> values;
  bool may_skip = true;  // Whether a loop may have no trip.
  int loop_depth = 0;    // Inside a loop's body.
  std::vector<Step> body;
  std::vector<Step> otherwise;

  template <typename Kind>
  const Kind* As() const {
    return std::get_if<Kind>(&statement->what);
  }
};

// The body that is being checked.
struct Subject {
  // Puts the place before a refusal's cause and remedy.
  absl::Status At(const Statement& statement, const absl::Status& refusal) const;

  absl::string_view file;
  Chip chip;
  const Kernel& kernel;
  Core core;
  const Body& body;
  Prover& prover;
  int events;  // That each pair of pipes may use.
};

// Applies the rules that concern one statement at a time.
absl::StatusOr<std::vector<Step>> Resolve(const Subject& subject);

// Sets and waits alternate on every path, and no flag stays set.
absl::Status CheckFlags(const Subject& subject, const std::vector<Step>& steps);
// Dependent accesses are ordered, and the scalar cache is flushed. The flags must be balanced.
absl::Status CheckOrder(const Subject& subject, const std::vector<Step>& steps);
// What is read is what was written: by the same owner, at the same pitch, and no more rows.
absl::Status CheckContents(const Subject& subject, const std::vector<Step>& steps);
// Both bodies have as many phases.
absl::Status CheckPhases(const Subject& cube, const Subject& vector);
// Every push meets a pop of the same shape, and every pop a release.
absl::Status CheckHandovers(const Subject& cube, const std::vector<Step>& pushes,
                            const Subject& vector, const std::vector<Step>& pops);

}  // namespace tilejit::ascend::check
