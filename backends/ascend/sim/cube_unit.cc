#include <algorithm>
#include <numeric>
#include <type_traits>

#include "backends/ascend/program/allow_list.h"
#include "backends/ascend/sim/units.h"
#include "ir/support/status.h"

namespace tilejit::ascend::sim {
namespace {

constexpr int64_t kScaleBlock = 32;

// The order of the sum is not documented. This one does not depend on m or n.
float Dot(const float* a, const float* b, int64_t k) {
  float sums[8] = {};
  int64_t i = 0;
  for (; i + 8 <= k; i += 8) {
    for (int lane = 0; lane < 8; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < k; ++i) sums[0] += a[i] * b[i];
  return std::accumulate(sums, sums + 8, 0.0f);
}

int32_t Dot(const int16_t* a, const int16_t* b, int64_t k) {
  return std::inner_product(a, a + k, b, int32_t{0});
}

template <typename T>
std::vector<uint8_t> PoisonByLine(const Values<T>& values, int64_t length) {
  std::vector<uint8_t> lines;
  for (auto line = values.poison.begin(); line != values.poison.end(); line += length) {
    lines.push_back(std::accumulate(line, line + length, uint8_t{0}, std::bit_or<uint8_t>()));
  }
  return lines;
}

// The instruction has no stride operands: it takes each operand to be packed for its own shape.
absl::StatusOr<Surface> ReadPacked(CoreState& core, const LiveTile& tile, Shape shape) {
  return core.Read(tile.type->space, tile.GridFor(tile.Padded(shape)), shape);
}

// Both sides come out with k along their lines.
template <typename T>
absl::StatusOr<Values<T>> ReadOperand(CoreState& core, TileId id, std::optional<TileId> scale_id,
                                      Shape shape) {
  const LiveTile& tile = core[id];
  TJ_ASSIGN_OR_RETURN(const Surface surface, ReadPacked(core, tile, shape));
  Values<T> values = Decode<T>(surface);
  if constexpr (std::is_same_v<T, float>) {
    if (!scale_id) return values;
    // The hardware finds the scales by the operand's address, wherever their tile is.
    LiveTile scale_tile = core[*scale_id];
    scale_tile.address = tile.address / 16;
    (surface.grid.lines_are_rows() ? shape.cols : shape.rows) /=
        kScaleBlock / ValuesIn(tile.type->type);
    TJ_ASSIGN_OR_RETURN(const Surface scale_surface, ReadPacked(core, scale_tile, shape));
    const Values<float> scales = Decode<float>(scale_surface);
    for (size_t i = 0; i < values.numbers.size(); ++i) {
      values.numbers[i] *= scales.numbers[i / kScaleBlock];
      values.poison[i] |= scales.poison[i / kScaleBlock];
    }
  }
  return values;
}

// Adds each column's bias to zeros.
template <typename Sum>
absl::Status StartFromBias(CoreState& core, const LiveTile& bias, int64_t n, Values<Sum>& sums) {
  TJ_ASSIGN_OR_RETURN(const Surface surface, core.Read(Space::kBias, bias.grid(), {1, n}));
  const Values<Sum> row = Decode<Sum>(surface);
  for (size_t i = 0; i < sums.numbers.size(); i += n) {
    std::ranges::copy(row.numbers, &sums.numbers[i]);
    std::ranges::copy(row.poison, &sums.poison[i]);
  }
  return absl::OkStatus();
}

template <typename T, typename Sum>
absl::Status Multiply(CoreState& core, const CubeOperands& matmul, int64_t m, int64_t k,
                      int64_t n) {
  TJ_ASSIGN_OR_RETURN(const Values<T> a,
                      ReadOperand<T>(core, matmul.left, matmul.left_scale, {m, k}));
  TJ_ASSIGN_OR_RETURN(const Values<T> b,
                      ReadOperand<T>(core, matmul.right, matmul.right_scale, {k, n}));
  // The result's pitch comes from m alone, and an addend is read from the result's own address.
  const LiveTile& result = core[matmul.result];
  const Shape padded = result.Padded({m, n});
  TJ_ASSIGN_OR_RETURN(const Surface fractals,
                      core.Write(Space::kAcc, result.GridFor(padded), padded));
  Surface c = fractals;
  c.shape = {m, n};
  Values<Sum> sums = matmul.addend ? Decode<Sum>(c) : Values<Sum>(m * n);
  if (matmul.bias) TJ_RETURN_IF_ERROR(StartFromBias(core, core[*matmul.bias], n, sums));

  k *= ValuesIn(core[matmul.left].type->type);
  const std::vector<uint8_t> bad_rows = PoisonByLine(a, k), bad_cols = PoisonByLine(b, k);
  for (int64_t row = 0; row < m; ++row) {
    for (int64_t col = 0; col < n; ++col) {
      sums.numbers[row * n + col] += Dot(&a.numbers[row * k], &b.numbers[col * k], k);
      sums.poison[row * n + col] |= bad_rows[row] | bad_cols[col];
    }
  }
  Poison(fractals);
  Encode(sums, c);
  return absl::OkStatus();
}

bool OperandsFit(const Body& body, const CubeOperands& matmul) {
  const auto is = [&](std::optional<TileId> id, Space space, Type type) {
    return !id || (body[*id].space == space && body[*id].type == type);
  };
  const Type left = body[matmul.left].type, right = body[matmul.right].type;
  const Type sum = AccumulatorType(left);
  return is(matmul.result, Space::kAcc, sum) && is(matmul.left, Space::kLeft, left) &&
         is(matmul.right, Space::kRight, AllowsOperands(left, right) ? right : left) &&
         is(matmul.bias, Space::kBias, sum) &&
         is(matmul.left_scale, Space::kLeftScale, Type::kE8M0) &&
         is(matmul.right_scale, Space::kRightScale, Type::kE8M0);
}

}  // namespace

absl::Status RunMatmul(CoreState& core, const Instruction& instruction) {
  const CubeOperands matmul(instruction);
  if (!OperandsFit(core.body(), matmul)) return Fault("the cube has no such matmul");
  const LiveTile& left = core[matmul.left];
  const auto [m, k] = left.valid;
  const int64_t n = core[matmul.right].valid.cols;
  const int64_t depth = k * ValuesIn(left.type->type);
  if (std::max({m, depth, n}) > kMaxExtent ||
      (matmul.left_scale && depth % (2 * kScaleBlock) != 0)) {
    return Fault("the cube has no matmul of ", m, " x ", depth, " x ", n);
  }
  return IsFloat(left.type->type) ? Multiply<float, float>(core, matmul, m, k, n)
                                  : Multiply<int16_t, int64_t>(core, matmul, m, k, n);
}

}  // namespace tilejit::ascend::sim
