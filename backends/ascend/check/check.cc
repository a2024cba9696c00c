#include "backends/ascend/check/check.h"

#include <bit>

#include "backends/ascend/check/steps.h"
#include "backends/ascend/program/chip.h"
#include "backends/ascend/program/text.h"
#include "ir/support/status.h"

namespace tilejit::ascend {
namespace check {

absl::Status Subject::At(const Statement& statement, const absl::Status& refusal) const {
  if (refusal.ok()) return refusal;
  return Prefixed(refusal, file, ":", statement.line, ": kernel ", kernel.name, ", `",
                  PrintStatement(kernel, body, statement), "`: ");
}

namespace {

absl::StatusOr<std::vector<Step>> CheckBody(const Subject& subject) {
  TJ_ASSIGN_OR_RETURN(std::vector<Step> steps, Resolve(subject));
  TJ_RETURN_IF_ERROR(CheckContents(subject, steps));
  TJ_RETURN_IF_ERROR(CheckFlags(subject, steps));
  TJ_RETURN_IF_ERROR(CheckOrder(subject, steps));
  return steps;
}

absl::Status CheckSlot(Chip chip, const Kernel& kernel) {
  if (!kernel.cube || !kernel.vector) {
    return Refused("a hand-over needs a cube body and a vector body; add the one that is missing");
  }
  const Handover& handover = *kernel.handover;
  const int64_t usable = SizeOf(chip, Space::kUb).usable;
  const bool in_ub = chip == Chip::kA5;
  if (in_ub ? handover.slots > 2 : !std::has_single_bit<unsigned>(handover.slots)) {
    return Refused("the library cannot count ", handover.slots, " slots; use ",
                   in_ub ? "1 or 2" : "a power of 2");
  }
  if (in_ub && handover.slots > 1 && handover.slot_bytes % kBlockBytes != 0) {
    return Refused("the second slot would be misaligned; make them multiples of ", kBlockBytes,
                   " bytes");
  }
  if (handover.address + (in_ub ? handover.slots : 1) * handover.slot_bytes > usable) {
    return Refused("the hand-over's slot ends past the ", usable,
                   " usable bytes of ub; move it down");
  }
  return absl::OkStatus();
}

absl::Status CheckKernel(Chip chip, const Kernel& kernel, absl::string_view file, int events) {
  Prover prover;  // One for both bodies, so that their values can be compared.
  const auto subject = [&](Core core) {
    return Subject{file, chip, kernel, core, *kernel.body(core), prover, events};
  };
  if (kernel.handover) {
    TJ_RETURN_IF_ERROR(Prefixed(CheckSlot(chip, kernel), file, ": kernel ", kernel.name, ": "));
  }
  std::vector<Step> cube, vector;
  if (kernel.cube) {
    TJ_ASSIGN_OR_RETURN(cube, CheckBody(subject(Core::kCube)));
  }
  if (kernel.vector) {
    TJ_ASSIGN_OR_RETURN(vector, CheckBody(subject(Core::kVector)));
  }
  if (!kernel.cube || !kernel.vector) return absl::OkStatus();
  TJ_RETURN_IF_ERROR(CheckPhases(subject(Core::kCube), subject(Core::kVector)));
  if (!kernel.handover) return absl::OkStatus();
  return CheckHandovers(subject(Core::kCube), cube, subject(Core::kVector), vector);
}

}  // namespace
}  // namespace check

absl::Status CheckProgram(const Program& program, absl::string_view file, int events) {
  for (const Kernel& kernel : program.kernels) {
    TJ_RETURN_IF_ERROR(check::CheckKernel(program.chip, kernel, file, events));
  }
  return absl::OkStatus();
}

absl::Status CheckProgramText(absl::string_view text, absl::string_view file) {
  TJ_ASSIGN_OR_RETURN(const Program program, ParseProgram(text, file));
  return CheckProgram(program, file);
}

}  // namespace tilejit::ascend
