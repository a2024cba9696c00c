#include "benchmarks/scaling/handover.h"

#include <atomic>
#include <thread>

#include "benchmarks/scaling/median.h"
#include "engine/observe/trace.h"

namespace tilejit::scaling {

double MeasureHandover() {
  constexpr int kRounds = 101, kTrips = 1000;
  alignas(64) std::atomic<int> turn = 0;
  const auto answer = [&](int own) {
    while (turn.load(std::memory_order_acquire) != own) continue;
    turn.store(own + 1, std::memory_order_release);
  };
  const std::jthread other([&] {
    for (int trip = 0; trip < kRounds * kTrips; ++trip) answer(2 * trip + 1);
  });
  std::vector<double> times;
  for (int round = 0; round < kRounds; ++round) {
    const int64_t start = engine::Now();
    for (int trip = 0; trip < kTrips; ++trip) answer(2 * (round * kTrips + trip));
    times.push_back((engine::Now() - start) * 1e-3 / (2 * kTrips));
  }
  return Median(times);
}

}  // namespace tilejit::scaling
