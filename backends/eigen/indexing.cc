#include "backends/eigen/indexing.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <numeric>
#include <unordered_set>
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
int64_t SortKey(DType dtype, const std::byte* scores, int64_t position, bool descending) {
  const int32_t rank = dtype == DType::kF32
                           ? RankOf(reinterpret_cast<const float*>(scores)[position])
                           : reinterpret_cast<const int32_t*>(scores)[position];
  return int64_t{descending ? ~rank : rank} << 32 | position;
}

// Calls visit(line, picked, elements) for each run of the elements of `dense` that has one id. The
// line is what that id picks from `indexed`, unless the id is -1.
template <typename Visit>
void ForEachPicked(Machine& machine, int axis, const Tensor& indexed, const Tensor& ids,
                   const Tensor& dense, Visit visit) {
  if (dense.count() == 0) return;
  const Tensor at_id_zero = indexed.Slice(axis, 0, 1).Broadcast(dense.sizes);
  const Tensor all_ids = ids.Broadcast(dense.sizes);
  // Where a row has one id, it moves as a whole.
  const int64_t run = all_ids.steps.back() == Offset{} ? dense.width() : 1;
  const int size = dense.element_bytes();
  machine.ForEach(dense.rows(), dense.width(), 0, [&](int64_t row, std::byte* /*scratch*/) {
    const Line from = Line::OfRow(at_id_zero, row, 0, dense.width());
    const Line row_ids = Line::OfRow(all_ids, row, 0, dense.width());
    std::byte* const elements = dense.At(dense.RowStart(row));
    for (int64_t column = 0; column < dense.width(); column += run) {
      int32_t id;
      std::memcpy(&id, ids.At(row_ids.first + row_ids.step * column), sizeof(id));
      const Offset first = from.first + from.step * column + indexed.steps[axis] * id;
      visit(Line{indexed, first, from.step, run}, id >= 0, elements + column * size);
    }
  });
}

}  // namespace

void Gather(Machine& machine, int axis, const Tensor& source, const Tensor& ids,
            const Tensor& out) {
  const int size = out.element_bytes();
  ForEachPicked(machine, axis, source, ids, out, [&](const Line& line, bool picked, std::byte* to) {
    if (picked) return machine.CopyOut(line, to);
    std::memset(to, 0, line.count * size);
  });
}

void Scatter(Machine& machine, int axis, const Tensor& ids, const Tensor& rows, const Tensor& x) {
  const int size = x.element_bytes();
  ForEachPicked(machine, axis, x, ids, rows, [&](const Line& line, bool picked, std::byte* from) {
    if (picked)
      machine.kernels().copy(size, from, size, x.At(line.first), line.step.bytes, line.count);
  });
}

void TopK(Machine& machine, const Tensor& given, bool descending, const Tensor& out) {
  if (out.count() == 0) return;
  const DType wide = ir::IsFloat(given.dtype) ? DType::kF32 : DType::kI32;
  const Tensor scores = given.dtype == wide ? given : Densify(machine, given, wide);
  const int64_t width = scores.width();
  const int64_t k = out.width();
  const int64_t key_bytes = width * sizeof(int64_t);
  const auto rank_row = [&](int64_t row, std::byte* scratch) {
    int64_t* const keys = reinterpret_cast<int64_t*>(scratch);
    const std::byte* values = machine.Read(Line::OfRow(scores, row, 0, width), scratch + key_bytes);
    for (int64_t i = 0; i < width; ++i) keys[i] = SortKey(scores.dtype, values, i, descending);
    // A heap is quickest while most keys never enter it.
    if (k <= width / 16) {
      std::partial_sort(keys, keys + k, keys + width);
    } else {
      std::nth_element(keys, keys + k, keys + width);
      std::sort(keys, keys + k);
    }
    std::copy_n(keys, k, out.elements<int32_t>() + row * k);
  };
  machine.ForEach(scores.rows(), width, key_bytes + width * scores.element_bytes(), rank_row);
}

std::optional<ir::IdStatus> CheckIds(Machine& machine, const ir::primitive::CheckIds& op,
                                     const Tensor& ids, int64_t limit, const Tensor& out) {
  const Tensor wide = Densify(machine, ids, DType::kI64);
  int32_t* const checked = out.elements<int32_t>();
  for (int64_t position = 0, count = wide.count(); position < count; ++position) {
    const int64_t id = wide.elements<int64_t>()[position];
    if (op.accumulates) {
      const int64_t before = position > 0 ? checked[position - 1] : 0;
      if (id < 0 || id > limit - before) return ir::IdStatus{position, id};
      checked[position] = static_cast<int32_t>(before + id);
      continue;
    }
    const bool empty = op.allow_empty ? id == -1 || id == limit : op.keeps_last && id == -1;
    if (!empty && (id < 0 || id >= limit)) return ir::IdStatus{position, id};
    checked[position] = empty ? -1 : id;
  }
  std::unordered_set<int32_t> later;
  for (int64_t position = op.keeps_last ? wide.count() : 0; position-- > 0;) {
    if (!later.insert(checked[position]).second) checked[position] = -1;
  }
  return std::nullopt;
}

void GroupBy(Machine& machine, const ir::primitive::GroupBy& op, const Tensor& ids,
             absl::Span<const int64_t> symbols, const Tensor& out) {
  const Tensor dense = Densify(machine, ids, DType::kI32);
  const absl::Span<const int32_t> slot_ids(dense.elements<int32_t>(), dense.count());
  const auto result = [&](ir::primitive::GroupBy::Result which) {
    return out.elements<int32_t>() + op.Start(which).Evaluate(symbols);
  };
  int32_t* const offsets = result(op.kOffsets);
  int32_t* const place = result(op.kPlaces);
  int32_t* const token = result(op.kTokens);
  int32_t* const group = result(op.kGroups);

  std::fill(offsets, place, 0);
  std::fill(place, result(op.kEnd), -1);
  if (op.is_in_order) {
    std::ranges::copy(slot_ids, offsets + 1);
    for (int32_t id = 0; id < op.groups; ++id)
      std::fill(group + offsets[id], group + offsets[id + 1], id);
    return;
  }
  for (int32_t id : slot_ids) {
    if (id >= 0) ++offsets[id + 1];
  }
  std::partial_sum(offsets, place, offsets);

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
