#include "backends/eigen/indexing.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <vector>

#include "backends/eigen/elementwise.h"

namespace tilejit::eigen {
namespace {

using ir::DType;

// An integer that sorts as TopK ranks the score.
int32_t RankOf(float score) {
  if (std::isnan(score)) return std::numeric_limits<int32_t>::max();
  const int32_t magnitude = std::bit_cast<int32_t>(std::abs(score));
  return score < 0 ? -magnitude : magnitude;
}

// Better scores give lower keys, and the position in the low half breaks ties.
int64_t SortKey(DType dtype, const std::byte* scores, int64_t position) {
  const int32_t rank = dtype == DType::kF32
                           ? RankOf(reinterpret_cast<const float*>(scores)[position])
                           : reinterpret_cast<const int32_t*>(scores)[position];
  return int64_t{~rank} << 32 | position;
}

}  // namespace

void Gather(Machine& machine, int axis, const Tensor& source, const Tensor& ids,
            const Tensor& out) {
  if (out.count() == 0) return;
  const Tensor at_id_zero = source.Slice(axis, 0, 1).Broadcast(out.sizes);
  const Tensor all_ids = ids.Broadcast(out.sizes);
  // Where a row has one id, it moves as a whole.
  const int64_t run = all_ids.steps.back() == Offset{} ? out.width() : 1;
  const int size = out.element_bytes();
  machine.ForEach(out.rows(), out.width(), 0, [&](int64_t row, std::byte* /*scratch*/) {
    const Line from = Line::OfRow(at_id_zero, row, 0, out.width());
    const Line row_ids = Line::OfRow(all_ids, row, 0, out.width());
    std::byte* const to = out.At(out.RowStart(row));
    for (int64_t column = 0; column < out.width(); column += run) {
      int32_t id;
      std::memcpy(&id, ids.At(row_ids.first + row_ids.step * column), sizeof(id));
      if (id < 0) {
        std::memset(to + column * size, 0, run * size);
      } else {
        const Offset first = from.first + from.step * column + source.steps[axis] * id;
        machine.CopyOut({source, first, from.step, run}, to + column * size);
      }
    }
  });
}

void TopK(Machine& machine, const Tensor& scores, const Tensor& out) {
  if (out.count() == 0) return;
  const int64_t width = scores.width();
  const int64_t k = out.width();
  const int64_t key_bytes = width * sizeof(int64_t);
  const auto rank_row = [&](int64_t row, std::byte* scratch) {
    int64_t* const keys = reinterpret_cast<int64_t*>(scratch);
    const std::byte* values = machine.Read(Line::OfRow(scores, row, 0, width), scratch + key_bytes);
    for (int64_t i = 0; i < width; ++i) keys[i] = SortKey(scores.dtype, values, i);
    std::partial_sort(keys, keys + k, keys + width);
    std::copy_n(keys, k, out.elements<int32_t>() + row * k);
  };
  machine.ForEach(scores.rows(), width, key_bytes + width * scores.element_bytes(), rank_row);
}

std::optional<ir::IdStatus> CheckIds(Machine& machine, const Tensor& ids, int64_t limit,
                                     bool allow_empty, const Tensor& out) {
  const Tensor wide = Densify(machine, ids, DType::kI64);
  int32_t* const checked = out.elements<int32_t>();
  for (int64_t position = 0, count = wide.count(); position < count; ++position) {
    const int64_t id = wide.elements<int64_t>()[position];
    const bool empty = allow_empty && (id == -1 || id == limit);
    if (!empty && (id < 0 || id >= limit)) return ir::IdStatus{position, id};
    checked[position] = empty ? -1 : id;
  }
  return std::nullopt;
}

void GroupBy(Machine& machine, const ir::primitive::GroupBy& op, const Tensor& ids,
             const Tensor& out) {
  const Tensor dense = Densify(machine, ids, DType::kI32);
  const absl::Span<const int32_t> slot_ids(dense.elements<int32_t>(), dense.count());
  const auto result = [&](ir::primitive::GroupBy::Result which) {
    return out.elements<int32_t>() + *op.Start(which, dense.count()).constant();
  };
  int32_t* const offsets = result(op.kOffsets);
  int32_t* const place = result(op.kPlaces);
  int32_t* const token = result(op.kTokens);
  int32_t* const group = result(op.kGroups);

  std::fill(offsets, place, 0);
  for (int32_t id : slot_ids) {
    if (id >= 0) ++offsets[id + 1];
  }
  std::partial_sum(offsets, place, offsets);

  std::fill(place, group + slot_ids.size(), -1);
  std::vector<int32_t> next_row(offsets, place);
  for (int64_t slot = 0; slot < slot_ids.size(); ++slot) {
    const int32_t id = slot_ids[slot];
    if (id < 0) continue;
    const int32_t row = next_row[id]++;
    place[slot] = row;
    token[row] = slot / op.slots_per_token;
    group[row] = id;
  }
}

}  // namespace tilejit::eigen
