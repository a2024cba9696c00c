#include "backends/ascend/sim/cycles.h"

#include <cmath>

namespace tilejit::ascend::sim {
namespace {

constexpr double kCyclesPerSecond = 1.85e9;

// GiB/s for one a2a3 core, by Route. No figures are published for a5.
constexpr double kRates[] = {100.9, 135, 188.46, 70, 128, 441, 220.5, 32};

struct Line {
  double fixed;
  double per_repeat;
};

Line A2A3Line(Op op) {
  const Form form = Info(op).form;
  if (op == Op::kDiv || op == Op::kRowExpandDiv || op == Op::kColExpandDiv) return {30, 4};
  if (op == Op::kExp || op == Op::kLog) return {31, 2};
  if (op == Op::kSqrt) return {39, 2};
  if (op == Op::kAddScalar) return {31, 1};
  if (op == Op::kMulScalar) return {26, 1};
  if (op == Op::kFill || op == Op::kMove) return {24, 1};
  if (form == Form::kConvert) return {32, 2};
  if (form == Form::kSelect) return {27, 2};
  if (form == Form::kRowReduce) return {46, 7};
  return {24, 2};
}

Line A5Line(Op op) {
  if (op == Op::kMul) return {56, 1.19};
  if (op == Op::kExp || op == Op::kLog) return {63, 1.97};
  if (op == Op::kDiv || op == Op::kSqrt) return {65, 1.91};
  return {55, 1.25};
}

}  // namespace

int64_t CopyCycles(Route route, Type type, Shape shape) {
  const double bytes = static_cast<double>(shape.rows * shape.cols * ByteSize(type));
  return std::ceil(bytes * kCyclesPerSecond / (kRates[static_cast<int>(route)] * 0x1p30));
}

int64_t ProductCycles(Chip chip, Type operand, int64_t m, int64_t k, int64_t n) {
  const int64_t fractals = CeilDiv(m, 16) * CeilDiv(k * ByteSize(operand), 32) * CeilDiv(n, 16);
  const bool f32 = operand == Type::kF32;
  return chip == Chip::kA2A3 ? 6 + (f32 ? 2 : 1) * fractals : 25 + (f32 ? 8 : 1) * fractals;
}

int64_t VectorCycles(Chip chip, Op op, Type type, Shape shape) {
  if (op == Op::kIota) return shape.cols;  // A scalar loop.
  const Line line = chip == Chip::kA2A3 ? A2A3Line(op) : A5Line(op);
  const int64_t repeats = shape.rows * CeilDiv(shape.cols * ByteSize(type), kRepeatBytes);
  return std::ceil(line.fixed + line.per_repeat * static_cast<double>(repeats));
}

}  // namespace tilejit::ascend::sim
