#include "backends/ascend/program/costs.h"

#include <algorithm>
#include <cmath>

#include "backends/ascend/program/chip.h"

namespace tilejit::ascend {
namespace {

constexpr double kA2A3Clock = 1.85e9;
constexpr double kA5Clock = 1.65e9;

constexpr ChipRates RatesAt(double clock, double hbm_per_second, double l2, int64_t l2_mib,
                            double cube_launch_ns, double vector_launch_ns) {
  const auto cycles = [&](double ns) { return static_cast<int64_t>(ns * clock / 1e9); };
  return {clock,        hbm_per_second / clock, l2,
          l2_mib << 20, cycles(cube_launch_ns), cycles(vector_launch_ns)};
}

// HBM's rates and the launches are fitted to measurements: a2a3's launch with the cube to the
// vendor's f16 matmul, and the rest by ./dev bench-ascend calibration.
constexpr ChipRates kChipRates[] = {RatesAt(kA2A3Clock, 1.33e12, 24 * 110, 192, 5200, 2800),
                                    RatesAt(kA5Clock, 1.30e12, 32 * 100, 128, 2100, 2100)};

constexpr double FromGiBs(double rate) { return rate * 0x1p30 / kA2A3Clock; }

// Bytes a cycle for one core, by Route. For a5 only the paths from L1 to L0 are published.
constexpr double kRouteRates[kCount<Chip>][8] = {
    {FromGiBs(100.9), FromGiBs(135), FromGiBs(188.46), FromGiBs(70), FromGiBs(128), 256, 128,
     FromGiBs(32)},
    {FromGiBs(100.9), FromGiBs(135), FromGiBs(188.46), FromGiBs(70), FromGiBs(128), 206.3, 223.8,
     FromGiBs(32)},
};

int64_t Pieces(int64_t size, int64_t piece) { return (size + piece - 1) / piece; }

int64_t CyclesPerFractal(Chip chip, int operand_bits) {
  if (operand_bits < 32) return 1;
  return chip == Chip::kA2A3 ? 2 : 8;
}

bool Divides(Op op) { return op == Op::kDiv || op == Op::kRowExpandDiv || op == Op::kColExpandDiv; }

// The cost of one repeat. The latency is the vendor's head and tail together.
Cost A2A3Repeat(Op op) {
  if (Divides(op)) return {4, 30};
  if (op == Op::kExp || op == Op::kLog) return {2, 31};
  if (op == Op::kSqrt) return {2, 39};
  if (op == Op::kMul) return {2, 25};
  if (op == Op::kAddScalar) return {1, 31};
  if (op == Op::kMulScalar) return {1, 26};
  if (op == Op::kFill || op == Op::kMove) return {1, 24};
  if (op == Op::kConvert) return {2, 32};
  if (op == Op::kSelect) return {2, 27};
  return {2, 24};
}

// Where the library loops with a barrier in each trip, each trip pays the latency.
Cost A2A3VectorCost(Op op, Type type, int64_t rows, int64_t row_bytes) {
  constexpr Cost kFoldRepeat{7, 46};
  constexpr int64_t kCountMask = 16;
  const Form form = Info(op).form;
  const Cost repeat = A2A3Repeat(op);
  const int64_t repeats = Pieces(row_bytes, kRepeatBytes);
  if (form == Form::kRowReduce && !IsFloat(type)) {
    // A fill, a step for each block, and then the last block on the scalar unit, between flags.
    const int64_t scalar = kBlockBytes / ByteSize(type) + 4;
    return {rows * (A2A3Repeat(Op::kFill).total() +
                    Pieces(row_bytes, kBlockBytes) * repeat.total() + scalar)};
  }
  if (form == Form::kRowReduce) {
    return {(repeats - 1) * (rows * repeat.busy + repeat.latency) + rows * kFoldRepeat.busy,
            kFoldRepeat.latency};
  }
  if (form == Form::kColReduce || form == Form::kSelect) {
    return {rows * (repeats * repeat.busy + repeat.latency)};
  }
  const auto roles = Info(op).roles;
  const bool ragged = form == Form::kElementwise && roles.size() == 3 &&
                      roles[2] == Role::kSource && row_bytes % kRepeatBytes != 0;
  return {rows * repeats * repeat.busy + (ragged ? kCountMask : 0), repeat.latency};
}

// The figures are hundredths of a cycle. Instructions run in order, so no latency is hidden.
Cost A5VectorCost(Op op, int64_t rows, int64_t row_bytes) {
  const int64_t repeats = rows * Pieces(row_bytes, kRepeatBytes);
  const auto line = [&](int64_t fixed, int64_t per_repeat, int64_t per_row) {
    return Cost{Pieces(fixed + per_repeat * repeats + per_row * rows, 100)};
  };
  if (op == Op::kExp || op == Op::kLog) return line(6300, 197, 0);
  if (Divides(op) || op == Op::kSqrt) return line(6500, 191, 0);
  if (rows > 1) return line(4400, 187, 288);
  return op == Op::kMul ? line(5600, 119, 0) : line(5500, 125, 0);
}

}  // namespace

const ChipRates& RatesOf(Chip chip) { return kChipRates[static_cast<int>(chip)]; }

Cost CopyCost(Chip chip, Route route, int64_t bytes) {
  const double rate = kRouteRates[static_cast<int>(chip)][static_cast<int>(route)];
  const auto busy = static_cast<int64_t>(std::ceil(static_cast<double>(bytes) / rate));
  if (route > Route::kAccToGlobal) return {busy};
  return {std::max(busy, kLeastTransferCycles), kGlobalLatency};
}

Cost MatmulCost(Chip chip, int operand_bits, int64_t m, int64_t k, int64_t n) {
  const int64_t fractals =
      Pieces(m, kFractal) * Pieces(k * operand_bits, 8 * kBlockBytes) * Pieces(n, kFractal);
  return {(chip == Chip::kA2A3 ? 6 : 25) + fractals * CyclesPerFractal(chip, operand_bits)};
}

int64_t CubeOperations(Chip chip, int operand_bits) {
  return 2 * kFractal * kFractal * (8 * kBlockBytes / operand_bits) /
         CyclesPerFractal(chip, operand_bits);
}

Cost VectorCost(Chip chip, Op op, Type type, int64_t rows, int64_t row_bytes) {
  if (op == Op::kIota) return {row_bytes / ByteSize(type)};  // A scalar loop.
  return chip == Chip::kA2A3 ? A2A3VectorCost(op, type, rows, row_bytes)
                             : A5VectorCost(op, rows, row_bytes);
}

}  // namespace tilejit::ascend
