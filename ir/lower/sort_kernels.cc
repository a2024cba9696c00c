// A top-k selects k keys and sorts them; a sort is the second step alone. The best key is the
// least, and every step keeps equal keys in the order of their positions.
//
// A long row is first cut into chunks. Its k best lie in the k chunks whose own best are best, so
// only the first step, which is all vector code, reads the whole row.

#include "ir/lower/sort_kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include "ir/lower/kernels.h"

namespace tilejit::ir {
namespace {

using tile::Access;
using tile::Address;
using tile::Index;
using tile::Piece;
using tile::TileOver;
using Values = std::vector<tile::Value>;
using enum ScalarOp;

constexpr int kKeyBits = 32;

// How many of a key's top bits tell values of this type apart.
int SignificantBits(DType dtype) {
  return dtype == DType::kF16 ? 19 : 8 * ByteSize(dtype);  // As an f32, it has a wider exponent.
}

// The last size class has no end. A plan for long rows costs short ones little, so it gets that.
int64_t ExpectedWidth(const PrimitiveGraph& graph, const Dim& width) {
  constexpr int64_t kLongRow = 4096;
  constexpr int64_t kVocabulary = 1 << 17;
  const int64_t typical = width.Evaluate(graph.TypicalSymbols());
  return width.constant() || typical < kLongRow ? typical : std::max(typical, kVocabulary);
}

// In visits of an element.
int64_t CostOfRounds(const Node& topk, int64_t width) {
  // Starting and ending a round take as long as so many.
  constexpr int64_t kRoundOverhead = 200;
  return SaturatingMultiply(topk.shape.back().constant().value_or(kOverflow),
                            width + kRoundOverhead);
}

// The chunk size that balances selecting among chunks with selecting within them; 0 for none.
int64_t ChunkSize(int64_t width, int64_t k) {
  const auto balanced = static_cast<uint64_t>(std::sqrt(4.0 * width / k));
  const int64_t size = std::bit_floor(std::clamp<uint64_t>(balanced, 16, 256));
  return 2 * k * size <= width ? size : 0;
}

// In the same unit, with the sort that follows. Fitted on Zen 5.
int64_t CostOfSelecting(int64_t width, int64_t k) {
  constexpr int64_t kPerRow = 2000, kPerCandidate = 9, kPerChoice = 28;
  const int64_t chunk = k > 0 ? ChunkSize(width, k) : 0;
  const int64_t candidates = k == width ? 0 : chunk > 0 ? width / chunk + k * chunk : width;
  return kPerRow + width + kPerCandidate * candidates + kPerChoice * k;
}

// Wide digits save passes over the keys, but each of their counters is cleared and summed.
int DigitBits(int key_bits, int64_t count) {
  constexpr int kWidest = 11;
  const auto cost = [&](int bits) { return CeilDiv(key_bits, bits) * (2 * count + (1 << bits)); };
  int best = 4;
  for (int bits = best + 1; bits <= kWidest; ++bits) {
    if (cost(bits) < cost(best)) best = bits;
  }
  return best;
}

// Rows of one length in a temporary. No two rows share a cache line, and each has room for one more
// element, so that a loop may write first and decide afterwards.
struct Lists {
  using Length = std::function<Index(LaunchBuilder&)>;

  BufferRef buffer;
  Dim capacity;  // A bound on the length.
  Length length;

  Index Pitch(LaunchBuilder& out) const {
    return out.Mul(out.Arith(kDiv, {out.Add(length(out), kIdsPerLine), kIdsPerLine}), kIdsPerLine);
  }
  Address At(LaunchBuilder& out, Access access, Index row, Index col = 0) const {
    const Index pitch = Pitch(out);
    return {out.Bind(buffer, access), out.Add(out.Mul(row, pitch), col), pitch, 1};
  }
};

// One row of some Lists, for scalar code.
class List {
 public:
  List(LaunchBuilder& out, const Lists& lists, Access access, Index row)
      : out_(out), start_(lists.At(out, access, row)) {}

  Index operator[](Index i) const { return out_.Read(start_.buffer, out_.Add(start_.offset, i)); }
  void Set(Index i, Index value) const {
    out_.Write(start_.buffer, out_.Add(start_.offset, i), value);
  }
  // Returns the element as it was.
  Index Increment(Index i) const {
    const Index before = (*this)[i];
    Set(i, out_.Add(before, 1));
    return before;
  }

 private:
  LaunchBuilder& out_;
  Address start_;
};

class Sorter {
 public:
  Sorter(LoweringContext& context, const FusionGroup& group)
      : context_(context),
        group_(group),
        node_(context.node(group.nodes[0])),
        source_(context.node(node_.operands[0])),
        width_(source_.shape.back()),
        k_(node_.shape.back()),
        rows_(ElementCount(absl::MakeSpan(node_.shape).first(node_.shape.size() - 1))),
        scalar_tasks_(std::clamp<int64_t>(context.Typical(rows_), 1, kMaxScalarTasks)),
        chunk_(k_.constant() ? ChunkSize(ExpectedWidth(context.graph(), width_), *k_.constant())
                             : 0) {}

  void Emit() {
    std::optional<Lists> chunks, chosen;
    if (chunk_ > 0) chunks = Select(BestOfChunks());
    const Lists keys = chunks ? KeysOfChunks(*chunks) : AllKeys();
    if (k_ != width_) chosen = Select(keys);
    StoreIds(RadixSort(keys, chosen, chunks));
  }

 private:
  // Each of these tasks has scratch memory of its own.
  static constexpr int64_t kMaxScalarTasks = 32;

  // A task's rows of the source and the result.
  struct TaskRows {
    std::vector<Index> position;  // On each axis but the last.
    Index first = 0;              // In row-major order.
    Piece piece;
  };

  // Where a row's k least keys end: at `key`, after `below` keys that are less.
  struct Threshold {
    BufferRef key;
    BufferRef below;
  };

  Lists NewLists(DType dtype, const Dim& rows, const Dim& capacity, Lists::Length length = {}) {
    if (!length) length = [capacity](LaunchBuilder& out) { return out.Size(capacity); };
    return {context_.NewTemporary(dtype, rows * (capacity + kIdsPerLine)), capacity, length};
  }

  RowSchedule Schedule(int64_t rows, int64_t cols) const {
    return context_.target().Schedule({rows, cols, context_.kernel_count()});
  }
  RowSchedule ScheduleFor(const Dim& width) const {
    return Schedule(context_.Typical(rows_), context_.Typical(width));
  }

  TaskRows SpreadRows(LaunchBuilder& out, int64_t step) const {
    TaskRows rows;
    const size_t axes = node_.shape.size() - 1;
    for (size_t axis = 0; axis < axes; ++axis) {
      rows.piece = out.Spread(node_.shape[axis], {axis + 1 == axes ? step : 1});
      rows.position.push_back(rows.piece.start);
      rows.first = out.Add(out.Mul(rows.first, out.Size(node_.shape[axis])), rows.piece.start);
    }
    return rows;
  }

  static Address Locate(LaunchBuilder& out, const Placement& placement, Access access,
                        const TaskRows& rows, Index col) {
    Address address{out.Bind(placement.buffer, access), out.Size(placement.offset), 0,
                    out.Size(placement.strides.back())};
    for (size_t axis = 0; axis < rows.position.size(); ++axis) {
      address.row_stride = out.Size(placement.strides[axis]);
      out.Advance(address, rows.position[axis], address.row_stride);
    }
    out.Advance(address, col, address.col_stride);
    return address;
  }

  Address Source(LaunchBuilder& out, const TaskRows& rows, Index col) const {
    return Locate(out, context_.Stored(node_.operands[0]), Access::kIn, rows, col);
  }

  tile::Value LoadKeys(LaunchBuilder& out, const Address& from, const Piece& rows,
                       const Piece& cols) const {
    return OrderKey(out, out.Load(TileOver(source_.dtype, rows, cols), {.from = from}),
                    node_.As<primitive::TopK>()->descending);
  }

  void ForEachRow(LaunchBuilder& out, absl::FunctionRef<void(Index task, Index row)> body) const {
    const Index task = out.Spread(scalar_tasks_, {1}).start;
    const auto first_row = [&](Index of) {
      return out.Arith(kDiv, {out.Mul(of, out.Size(rows_)), scalar_tasks_});
    };
    const Index begin = first_row(task);
    out.ForEach(begin, first_row(out.Add(task, 1)), [&](Index row) { body(task, row); });
  }

  // Calls `body` with the columns of a row's last chunk, if `size` leaves it short of a whole one.
  void IfPartial(LaunchBuilder& out, Index size, absl::FunctionRef<void(const Piece&)> body) const {
    if (width_.KnownMultiple() % chunk_ == 0) return;
    out.If(out.Arith(kAnd, {out.Less(0, size), out.Less(size, chunk_)}),
           [&] { body({0, out.Arith(kMin, {out.Arith(kMax, {size, 1}), chunk_ - 1}), chunk_}); });
  }

  Lists AllKeys() {
    Lists keys = NewLists(DType::kI32, rows_, width_);
    const RowSchedule schedule = ScheduleFor(width_);
    LaunchBuilder out(context_);
    const TaskRows rows = SpreadRows(out, schedule.rows);
    const Piece cols = out.Spread(width_, {schedule.cols});
    const tile::Value tile = LoadKeys(out, Source(out, rows, cols.start), rows.piece, cols);
    out.Store(keys.At(out, Access::kOut, rows.first, cols.start), tile);
    std::move(out).Submit("sort_keys");
    return keys;
  }

  Lists BestOfChunks() {
    const Dim capacity = width_.constant() ? Dim(CeilDiv(*width_.constant(), chunk_)) : width_;
    Lists best = NewLists(DType::kI32, rows_, capacity, [this](LaunchBuilder& out) {
      return out.Arith(kDiv, {out.Size(width_ + (chunk_ - 1)), chunk_});
    });
    const int64_t chunks = ExpectedWidth(context_.graph(), width_) / chunk_;
    const int64_t step = Schedule(context_.Typical(rows_) * chunks, chunk_).rows;
    LaunchBuilder out(context_);
    const TaskRows rows = SpreadRows(out, 1);
    const Piece span = out.Spread(width_, {step * chunk_});
    // Each chunk is a row of the tile.
    const auto reduce = [&](Index first, const Piece& lines, const Piece& cols) {
      const Index chunk = out.Add(out.Arith(kDiv, {span.start, chunk_}), first);
      Address from = Source(out, rows, out.Mul(chunk, chunk_));
      from.row_stride = out.Mul(from.col_stride, chunk_);
      const Address to = best.At(out, Access::kOut, rows.first, chunk);
      out.Store({to.buffer, to.offset, 1, 0},
                out.Make<tile::op::Reduce>(TileOver(DType::kI32, lines, {}), kMin,
                                           LoadKeys(out, from, lines, cols)));
    };
    const Index whole = out.Arith(kDiv, {span.size, chunk_});
    out.If(whole, [&] {
      reduce(0, {0, step == 1 ? 1 : out.Arith(kMax, {whole, 1}), step}, {0, chunk_, chunk_});
    });
    IfPartial(out, out.Arith(kSub, {span.size, out.Mul(whole, chunk_)}),
              [&](const Piece& cols) { reduce(whole, {}, cols); });
    std::move(out).Submit("best_of_chunks");
    return best;
  }

  // A partial chunk is filled up with the worst key. That comes last, so it is never selected.
  Lists KeysOfChunks(const Lists& chunks) {
    constexpr int64_t kChunksPerTask = 256;
    Lists keys = NewLists(DType::kI32, rows_, k_ * chunk_, [this, chunks](LaunchBuilder& out) {
      return out.Mul(chunks.length(out), chunk_);
    });
    LaunchBuilder out(context_);
    const TaskRows rows = SpreadRows(out, 1);
    const Piece own = out.Spread(k_, {kChunksPerTask});
    const Index stop = out.Add(own.start, own.size);
    const Index end = out.Arith(kMin, {stop, chunks.length(out)});
    const List chosen(out, chunks, Access::kIn, rows.first);
    const Address row = keys.At(out, Access::kOut, rows.first);
    out.ForEach(own.start, end, [&](Index i) {
      const Index start = out.Mul(chosen[i], chunk_);
      const Index size = out.Arith(kSub, {out.Size(width_), start});
      const Address from = Source(out, rows, start);
      Address to = row;
      out.Advance(to, i, chunk_);
      out.If(out.Less(chunk_ - 1, size),
             [&] { out.Store(to, LoadKeys(out, from, {}, {0, chunk_, chunk_})); });
      IfPartial(out, size, [&](const Piece& cols) {
        out.Store(to, LoadKeys(out, from, {}, cols));
        const Piece rest{0, out.Arith(kSub, {chunk_, cols.size}), chunk_};
        out.Advance(to, cols.size, 1);
        out.Store(to, out.Make<tile::op::Splat>(TileOver(DType::kI32, {}, rest),
                                                Index(Highest(DType::kI32))));
      });
    });
    std::move(out).Submit("keys_of_chunks");
    return keys;
  }

  // Finds the k-th least key by bisection. Its 32 counts in vectors take less time than one
  // histogram in scalars.
  Threshold FindThreshold(const Lists& keys, const Lists::Length& k) {
    // Rows are walked in a multiple of this first, which lets a CPU count in several vectors.
    constexpr int64_t kRun = 64;
    const Threshold found{context_.NewTemporary(DType::kI32, rows_),
                          context_.NewTemporary(DType::kI32, rows_)};
    const RowSchedule schedule = ScheduleFor(keys.capacity);
    LaunchBuilder out(context_);
    const Piece rows = out.Spread(rows_, {schedule.rows});
    const tile::TileType column = TileOver(DType::kI32, rows, {});
    const auto splat = [&](Index number) { return out.Make<tile::op::Splat>(column, number); };
    const Index length = keys.length(out);
    const Index in_runs = out.Mul(out.Arith(kDiv, {length, kRun}), kRun);
    const auto count_below = [&](tile::Value bound) {
      const auto add = [&](const Piece& cols, const Values& so_far) {
        const tile::Value tile =
            out.Load(TileOver(DType::kI32, rows, cols),
                     {.from = keys.At(out, Access::kIn, rows.start, cols.start)});
        const tile::Value ones = out.Cast(out.Map(kLess, {tile, bound}), DType::kI32);
        return Values{out.Map(kAdd, {so_far[0], out.Make<tile::op::Reduce>(column, kAdd, ones)})};
      };
      const Values most = out.For(0, in_runs, schedule.cols, {splat(0)}, add);
      return out.For(in_runs, length, std::min(schedule.cols, kRun), most, add)[0];
    };

    const Index wanted = k(out);
    const Values start = {splat(Lowest(DType::kI32)), splat(0), splat(0), out.AsValue(1 << 30)};
    const Values end = out.For(0, kKeyBits, 1, start, [&](const Piece&, const Values& last) {
      const tile::Value trial = last[2], step = last[3];
      const tile::Value count = count_below(trial);
      const tile::Value too_few = out.Map(kLess, {count, splat(wanted)});
      const tile::Value key = out.Map(kSelect, {too_few, trial, last[0]});
      return Values{key, out.Map(kSelect, {too_few, count, last[1]}),
                    out.Map(kAdd, {key, splat(step)}), out.AsValue(out.Arith(kDiv, {step, 2}))};
    });
    out.Store({out.Bind(found.key, Access::kOut), rows.start, 1, 0}, end[0]);
    out.Store({out.Bind(found.below, Access::kOut), rows.start, 1, 0}, end[1]);
    std::move(out).Submit("find_threshold");
    return found;
  }

  // The places of each row's k least keys, or of all if there are fewer, in ascending order. No
  // branch depends on a key.
  Lists Select(const Lists& keys) {
    Lists chosen = NewLists(DType::kI32, rows_, k_, [this, keys](LaunchBuilder& out) {
      const Index k = out.Size(k_);
      return out.Arith(kMin, {k, keys.length(out)});
    });
    const Threshold threshold = FindThreshold(keys, chosen.length);
    const Lists scratch = NewLists(DType::kI32, scalar_tasks_, keys.capacity, keys.length);
    LaunchBuilder out(context_);
    ForEachRow(out, [&](Index task, Index row) {
      const List key(out, keys, Access::kIn, row);
      const List candidates(out, scratch, Access::kInOut, task);
      const List places(out, chosen, Access::kOut, row);
      const Index last = out.Read(out.Bind(threshold.key, Access::kIn), row);
      const Index below = out.Read(out.Bind(threshold.below, Access::kIn), row);
      const tile::Value zero = out.AsValue(0);
      const Index count =
          out.For(0, keys.length(out), 1, {zero}, [&](const Piece& i, const Values& taken) {
            candidates.Set(taken[0], i.start);
            const Index takes = out.Arith(kLessEqual, {key[i.start], last});
            return Values{out.AsValue(out.Add(taken[0], takes))};
          })[0];
      // Of the keys that equal the last, only the first few have a place.
      const Values start = {zero, out.AsValue(out.Arith(kSub, {chosen.length(out), below}))};
      out.For(0, count, 1, start, [&](const Piece& i, const Values& so_far) {
        const Index taken = so_far[0], ties_left = so_far[1];
        const Index place = candidates[i.start];
        places.Set(taken, place);
        const Index ties = out.Arith(kEqual, {key[place], last});
        const Index takes = out.Arith(kLessEqual, {ties, out.Less(0, ties_left)});
        return Values{out.AsValue(out.Add(taken, takes)),
                      out.AsValue(out.Arith(kSub, {ties_left, ties}))};
      });
    });
    std::move(out).Submit("select_best");
    return chosen;
  }

  // Sorts the `chosen` keys, or all of them, from the lowest digit up, and gives their ids. Between
  // passes, an item is a key without a sign, above its id.
  Lists RadixSort(const Lists& keys, const std::optional<Lists>& chosen,
                  const std::optional<Lists>& chunks) {
    constexpr int64_t kIdRange = int64_t{1} << 31;
    const int key_bits = SignificantBits(source_.dtype);
    const int bits = DigitBits(key_bits, ExpectedWidth(context_.graph(), k_));
    const int64_t passes = CeilDiv(key_bits, bits), radix = 1 << bits;
    const Lists counters = NewLists(DType::kI32, scalar_tasks_, passes * radix);
    std::vector<Lists> items;
    while (std::ssize(items) < std::min<int64_t>(passes - 1, 2)) {
      items.push_back(NewLists(DType::kI64, scalar_tasks_, k_));
    }
    Lists ids = NewLists(DType::kI32, rows_, k_);

    LaunchBuilder out(context_);
    // The maximum changes nothing. It tells the target that a division is a shift.
    const auto natural = [&](Index x) { return out.Arith(kMax, {x, 0}); };
    const auto divide = [&](Index x, int64_t by) {
      const Index quotient = out.Arith(kDiv, {x, by});
      return std::pair(quotient, out.Arith(kSub, {x, out.Mul(quotient, by)}));
    };
    const auto counter = [&](Index key, int64_t pass) {
      const Index high = out.Arith(kDiv, {key, int64_t{1} << (kKeyBits - key_bits + pass * bits)});
      return out.Add(pass + 1 == passes ? high : divide(high, radix).second, pass * radix);
    };
    ForEachRow(out, [&](Index task, Index row) {
      const Index count = out.Size(k_);
      const List key_at(out, keys, Access::kIn, row);
      const List next(out, counters, Access::kInOut, task);
      const auto key_and_id = [&](Index i) {
        const Index place = chosen ? natural(List(out, *chosen, Access::kIn, row)[i]) : i;
        const Index key = out.Add(key_at[place], -Lowest(DType::kI32));
        if (!chunks) return std::pair(key, place);
        const auto [chunk, col] = divide(place, chunk_);
        const Index start = out.Mul(List(out, *chunks, Access::kIn, row)[chunk], chunk_);
        return std::pair(key, out.Add(start, col));
      };

      out.ForEach(0, passes * radix, [&](Index i) { next.Set(i, 0); });
      out.ForEach(0, count, [&](Index i) {
        const Index key = key_and_id(i).first;
        for (int64_t pass = 0; pass < passes; ++pass) next.Increment(counter(key, pass));
      });
      out.For(0, radix, 1, Values(passes, out.AsValue(0)), [&](const Piece& digit, Values before) {
        for (int64_t pass = 0; pass < passes; ++pass) {
          const Index at = out.Add(digit.start, pass * radix);
          const Index size = next[at];
          next.Set(at, before[pass]);
          before[pass] = out.AsValue(out.Add(before[pass], size));
        }
        return before;
      });

      std::optional<List> from;
      for (int64_t pass = 0; pass < passes; ++pass) {
        const bool last = pass + 1 == passes;
        const List to = last ? List(out, ids, Access::kOut, row)
                             : List(out, items[pass % 2], Access::kInOut, task);
        // A cache fetches lines ahead if they are written in order, but not if they are scattered.
        out.For(0, count, last ? kIdsPerLine : kIdsPerLine / 2, {},
                [&](const Piece& line, const Values&) {
                  to.Set(line.start, 0);
                  return Values{};
                });
        out.ForEach(0, count, [&](Index i) {
          const Index item = from ? (*from)[i] : 0;
          const auto [key, id] = from ? divide(natural(item), kIdRange) : key_and_id(i);
          const Index place = next.Increment(counter(key, pass));
          to.Set(place, last ? id : from ? item : out.Add(out.Mul(key, kIdRange), id));
        });
        from.emplace(to);
      }
    });
    std::move(out).Submit("radix_sort");
    return ids;
  }

  // Scalar code cannot write the result itself: its rows may share cache lines.
  void StoreIds(const Lists& ids) {
    const RowSchedule schedule = ScheduleFor(k_);
    LaunchBuilder out(context_);
    const TaskRows rows = SpreadRows(out, schedule.rows);
    const Piece cols = out.Spread(k_, {schedule.cols});
    const tile::Value tile = out.Load(TileOver(DType::kI32, rows.piece, cols),
                                      {.from = ids.At(out, Access::kIn, rows.first, cols.start)});
    for (const FusionGroup::Store& store : group_.stores) {
      out.Store(Locate(out, context_.Destination(store), Access::kOut, rows, cols.start), tile);
    }
    std::move(out).Submit("sorted_ids");
  }

  LoweringContext& context_;
  const FusionGroup& group_;
  const Node& node_;
  const Node& source_;
  const Dim width_;
  const Dim k_;
  const Dim rows_;
  const int64_t scalar_tasks_;
  const int64_t chunk_;
};

}  // namespace

tile::Value OrderKey(tile::KernelBuilder& out, tile::Value x, bool reversed) {
  const DType dtype = out.type(x).dtype;
  if (!IsFloat(dtype)) {
    tile::Value key = out.Cast(x, DType::kI32);
    if (reversed) key = out.Map(kSub, {out.Splat(key, -1), key});
    const int spare = kKeyBits - SignificantBits(dtype);
    return spare == 0 ? key : out.Map(kShiftLeft, {key, out.Splat(key, spare)});
  }
  x = out.Cast(x, DType::kF32);
  const tile::Value bits = out.Cast(x, DType::kI32, kBitcast);
  const tile::Value negative = out.Map(kLess, {bits, out.Splat(bits, 0)});
  const tile::Value negated = out.Map(kSub, {out.Splat(bits, Index(Lowest(DType::kI32))), bits});
  const tile::Value number = out.Map(kSelect, {negative, negated, bits});
  const tile::Value is_nan = out.Map(kNotEqual, {x, x});
  const tile::Value key =
      out.Map(kSelect, {is_nan, out.Splat(bits, Index(Highest(DType::kI32))), number});
  return reversed ? out.Map(kNeg, {key}) : key;
}

bool IsArgmax(const Node& topk, const Target::Abilities& abilities) {
  return abilities.collapse_tiles && topk.As<primitive::TopK>()->descending &&
         topk.shape.back() == 1;
}

bool SortsInTile(const PrimitiveGraph& graph, const Node& topk,
                 const Target::Abilities& abilities) {
  // So many of a sorting network's comparisons take as long as a round does for one element.
  constexpr int64_t kComparisonsPerVisit = 5;
  const int64_t width = graph.nodes[topk.operands[0]].shape.back().constant().value_or(kOverflow);
  if (width < 2 || width > abilities.argsort_width || IsArgmax(topk, abilities)) return false;
  const int64_t merges = std::bit_width<uint64_t>(width - 1);
  return merges * (merges + 1) / 2 * width / kComparisonsPerVisit <
         std::min(CostOfRounds(topk, width),
                  CostOfSelecting(width, topk.shape.back().constant().value_or(width)));
}

bool ChoosesInRowKernel(const PrimitiveGraph& graph, const Node& topk,
                        const Target::Abilities& abilities) {
  // Threads should share a row that is longer.
  constexpr int64_t kLongestArgmax = 1 << 20;
  const int64_t width = ExpectedWidth(graph, graph.nodes[topk.operands[0]].shape.back());
  return (IsArgmax(topk, abilities) && width <= kLongestArgmax) ||
         SortsInTile(graph, topk, abilities) ||
         CostOfRounds(topk, width) <= abilities.topk_round_budget;
}

void EmitSortKernels(LoweringContext& context, const FusionGroup& group) {
  Sorter(context, group).Emit();
}

}  // namespace tilejit::ir
