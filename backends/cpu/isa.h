#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"

namespace tilejit::cpu {

// An instruction set, as data. Code is made for one of these levels, not for the host's own model,
// so machines of one level share cache entries.
struct Isa {
  enum class Family : uint8_t { kX86, kArm };

  // What LLVM is asked for.
  struct Machine {
    Family family;
    absl::string_view cpu;
    absl::string_view features;  // "+a,+b". The host must have them all.
    bool converts_f16 = true;    // Else it is done in integer code: we call no host routine.
    bool rounds = true;          // Has a round-to-integer instruction.
  };

  absl::string_view name;
  Machine machine;
  int lanes;       // 32-bit words in a vector.
  int registers;   // Vector registers.
  int panel_rows;  // The panel microkernel's block of sums: rows x vectors.
  int panel_vectors;
  // The machine is not this level's own, so its special instructions are spelled out in plain ones.
  bool emulated = false;

  // Whether the level itself has a feature, such as "+avx2", even if it is emulated.
  bool Has(absl::string_view feature) const;
  int panel_width() const { return lanes * panel_vectors; }
};

// Best first within each family.
absl::Span<const Isa> AllIsas();
// Null if there is none of that name.
const Isa* FindIsa(absl::string_view name);

// The best level that this host runs, no higher than `cap` if that is not empty. With "-emulated"
// after its name, that very level: its schedules and arithmetic, in the host's instructions.
absl::StatusOr<Isa> HostIsa(absl::string_view cap);

}  // namespace tilejit::cpu
