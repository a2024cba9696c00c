#include "ir/lower/independence.h"

#include <algorithm>

namespace tilejit::ir {
namespace {

// An input with any other alias is saved before the first launch, and read from the workspace.
bool MayShareMemory(const Plan& plan, BufferRef a, BufferRef b) {
  if (a.kind > b.kind) std::swap(a, b);
  if (a.kind == BufferRef::kTemporary) {
    return plan.temporaries[a.index].slot == plan.temporaries[b.index].slot;
  }
  return a == b || (a.kind == BufferRef::kInput && b.kind == BufferRef::kOutput &&
                    std::ranges::count(plan.safe_aliases, Alias{b.index, a.index}) > 0);
}

bool AreIndependent(const Lowered& lowered, int first, int second) {
  const Plan::Launch &a = lowered.plan.launches[first], &b = lowered.plan.launches[second];
  // These may fail the call, which must then have written no output.
  if (a.check || a.exchange || b.check || b.exchange) return false;
  const auto writes = [&](int launch, size_t buffer) {
    return lowered.module.kernels[launch].buffers[buffer].access != tile::Access::kIn;
  };
  for (size_t i = 0; i < a.buffers.size(); ++i) {
    for (size_t j = 0; j < b.buffers.size(); ++j) {
      if ((writes(first, i) || writes(second, j)) &&
          MayShareMemory(lowered.plan, a.buffers[i], b.buffers[j])) {
        return false;
      }
    }
  }
  return true;
}

}  // namespace

void FindIndependentLaunches(Lowered& lowered) {
  for (int launch = 0; launch < std::ssize(lowered.plan.launches); ++launch) {
    int& count = lowered.plan.launches[launch].independent_of;
    while (count < std::min(launch, Plan::kMostJointLaunches - 1) &&
           AreIndependent(lowered, launch - count - 1, launch)) {
      ++count;
    }
  }
}

}  // namespace tilejit::ir
