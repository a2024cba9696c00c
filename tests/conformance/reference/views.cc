#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/support/status.h"
#include "tests/conformance/reference/ops.h"
#include "tests/conformance/reference/quantized.h"

namespace tilejit::reference {
namespace {

int64_t FromEnd(int64_t index, int64_t size) { return index < 0 ? index + size : index; }

Results Reshape(const Arguments& args) {
  Array x = args.Get("x");
  x.shape = args.Get<Shape>("shape");
  if (const auto open = std::ranges::find(x.shape, -1); open != x.shape.end()) {
    const int64_t others = -Count(x.shape);
    if (others == 0) return BadInput("the size of -1 is ambiguous");
    *open = x.data.size() / others;
  }
  if (Count(x.shape) != x.data.size()) return BadInput("the element counts differ");
  return Values{x};
}

Results Transpose(const Arguments& args) {
  const Array& x = args.Get("x");
  Shape axes(x.rank());
  if (const Shape* given = args.Find<Shape>("axes")) {
    std::ranges::transform(*given, axes.begin(), [&](int64_t a) { return FromEnd(a, x.rank()); });
  } else {
    std::iota(axes.begin(), axes.end(), 0);
    std::swap(axes[x.rank() - 2], axes[x.rank() - 1]);
  }
  Shape shape;
  for (int64_t axis : axes) shape.push_back(x.shape[axis]);
  Shape from(x.rank());
  return Values{Array::Generate(x.dtype, shape, [&](const Shape& index) {
    for (int i = 0; i < x.rank(); ++i) from[axes[i]] = index[i];
    return x.At(from);
  })};
}

Results Slice(const Arguments& args) {
  const Array& x = args.Get("x");
  const int64_t axis = FromEnd(args.Integer("axis"), x.rank());
  const int64_t size = x.shape[axis];
  const int64_t start = FromEnd(args.Integer("start"), size);
  const int64_t stop = args.Find("stop") ? FromEnd(args.Integer("stop"), size) : size;
  const int64_t step = args.Integer("step");
  if (start < 0 || start > stop || stop > size) return BadInput("the slice is out of range");
  Shape shape = x.shape;
  shape[axis] = (stop - start + step - 1) / step;
  return Values{Array::Generate(x.dtype, shape, [&](Shape index) {
    index[axis] = start + index[axis] * step;
    return x.At(index);
  })};
}

absl::Status CheckIds(const Array& ids, int64_t limit) {
  for (Number id : ids.data) {
    if (id.is_exact() && (id.integer < 0 || id.integer >= limit)) {
      return BadInput("an id is out of range");
    }
  }
  return absl::OkStatus();
}

Number Take(const Array& x, Shape index, int64_t axis, Number id) {
  index[axis] = id.integer;
  return id.is_exact() ? x.At(index) : Number::Unknown();
}

Results Gather(const Arguments& args) {
  const Array x = Dequantized(args.Get("x"));
  const Array& ids = args.Get("ids");
  const int64_t axis = FromEnd(args.Integer("axis"), x.rank());
  TJ_RETURN_IF_ERROR(CheckIds(ids, x.shape[axis]));
  Shape shape = x.shape;
  shape[axis] = ids.data.size();
  Array y = Array::Generate(x.dtype, shape, [&](const Shape& index) {
    return Take(x, index, axis, ids.data[index[axis]]);
  });
  y.shape.insert(y.shape.erase(y.shape.begin() + axis), ids.shape.begin(), ids.shape.end());
  return Values{y};
}

Results TakeAlong(const Arguments& args) {
  const Array& x = args.Get("x");
  const Array& ids = args.Get("ids");
  TJ_RETURN_IF_ERROR(CheckIds(ids, x.width()));
  const Shape shape = BroadcastShapes(WithWidth(x.shape, 1), ids.shape);
  return Values{Array::Generate(x.dtype, shape, [&](const Shape& index) {
    return Take(x, index, index.size() - 1, ids.At(index));
  })};
}

Results Concat(const Arguments& args) {
  const ir::DType dtype = Promote({args.Find("a"), args.Find("b")});
  const auto part = [&](const char* name) {
    return FormatOf(dtype).is_float() ? AsFloats(args.Get(name)) : Cast(args.Get(name), dtype);
  };
  const Array a = part("a"), b = part("b");
  const int64_t axis = FromEnd(args.Integer("axis"), a.rank());
  Shape shape = a.shape;
  shape[axis] = b.shape[axis];
  if (shape != b.shape) return BadInput("the other sizes differ");
  shape[axis] += a.shape[axis];
  return Values{Array::Generate(dtype, shape, [&](Shape index) {
    if (index[axis] < a.shape[axis]) return a.At(index);
    index[axis] -= a.shape[axis];
    return b.At(index);
  })};
}

Results Scatter(const Arguments& args) {
  Array x = Rounded(args.Get("x"));
  const Array rows = Cast(args.Get("rows"), x.dtype);
  const int64_t axis = FromEnd(args.Integer("axis"), x.rank());
  std::vector<int64_t> last(x.shape[axis], -1);
  int64_t position = 0;
  for (Number id : args.Get("ids").data) {
    if (id.integer < -1 || id.integer >= std::ssize(last)) return BadInput("an id is out of range");
    if (id.integer >= 0) last[id.integer] = position;
    ++position;
  }
  return Values{Array::Generate(x.dtype, x.shape, [&](Shape index) {
    if (last[index[axis]] < 0) return x.At(index);
    index[axis] = last[index[axis]];
    return rows.At(index);
  })};
}

}  // namespace

Ops ViewOps() {
  return {{"reshape", Reshape}, {"transpose", Transpose},  {"slice", Slice},    {"concat", Concat},
          {"gather", Gather},   {"take_along", TakeAlong}, {"scatter", Scatter}};
}

}  // namespace tilejit::reference
