#include "engine/exec/launch_group.h"

#include <algorithm>

#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

// While the last task runs, all other workers may be idle. With this many tasks for each of those,
// equal tasks keep at least 88% busy. Finer ones would repeat more of each task's preparation.
constexpr int64_t kTasksPerOtherWorker = 8;

absl::Status CountTasks(const Execution& execution, LaunchGroup& group) {
  group.tasks = 0;
  for (int launch = group.begin; launch < group.end; ++launch) {
    TJ_ASSIGN_OR_RETURN(const int64_t tasks, execution.TaskCount(launch, group.halvings));
    group.tasks = ir::SaturatingAdd(group.tasks, tasks);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<LaunchGroup> LaunchGroupAt(const Execution& execution, int begin, int workers) {
  LaunchGroup group{begin, begin + 1};
  TJ_RETURN_IF_ERROR(CountTasks(execution, group));
  if (workers == 1 || group.tasks == 0) return group;

  // A lone task needs no other thread, so nothing that would wake the pool joins it.
  const absl::Span<const ir::Plan::Launch> launches = execution.launches();
  int most_halvings = ir::MostHalvings(launches[begin].grid);
  if (group.tasks == 1 && most_halvings == 0) return group;
  for (; group.end < launches.size() && launches[group.end].independent_of >= group.end - begin &&
         execution.TaskCount(group.end).value_or(0) > 0;
       ++group.end) {
    most_halvings = std::max(most_halvings, ir::MostHalvings(launches[group.end].grid));
  }
  if (group.end > begin + 1) TJ_RETURN_IF_ERROR(CountTasks(execution, group));
  while (group.tasks < kTasksPerOtherWorker * (workers - 1) && group.halvings < most_halvings) {
    ++group.halvings;
    TJ_RETURN_IF_ERROR(CountTasks(execution, group));
  }
  return group;
}

}  // namespace tilejit::engine
