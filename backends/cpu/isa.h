#pragma once

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tilejit::cpu {

// An instruction set, as data. Code is made for one of these levels, not for the host's own model,
// so machines of one level share cache entries.
struct Isa {
  absl::string_view name;
  absl::string_view llvm_cpu;
  int lanes;          // 32-bit words in a vector.
  bool converts_f16;  // Else it is done in integer code: we call no routine of the host's.
  bool rounds;        // Has a round-to-integer instruction.
  int panel_rows;     // The panel microkernel's register block: rows x vectors.
  int panel_vectors;
  int dot_rows;  // The dot microkernel's: rows x weight rows.
  int dot_cols;

  int panel_width() const { return lanes * panel_vectors; }
};

// The best level that this host runs, no higher than `cap` if that is not empty.
absl::StatusOr<const Isa*> HostIsa(absl::string_view cap);

}  // namespace tilejit::cpu
