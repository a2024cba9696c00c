#include "backends/cpu/matmul/fetch.h"

#include "backends/cpu/matmul/microkernel.h"

namespace tilejit::cpu {
namespace {

using llvm::Value;

// A pace has this many bits after the point.
constexpr int kFractionBits = 24;

// The bytes of the weight that one trip multiplies. A block of a quantized type may span trips.
int64_t TripBytes(const Isa& isa, const Scheme& scheme) {
  return scheme.WeightBytes(int64_t{256} * isa.panel_width() * PanelTripDepth(scheme)) / 256;
}

Value* Pace(Emitter& e, int64_t amount, Value* steps) {
  return e.CreateUDiv(e.Int(amount << kFractionBits), steps);
}

// The turns together make one even sweep over the next panel's rows, front to back.
TripFetcher RowFetcher(Emitter& e, const Scheme& scheme, const PanelCall& call, Value* trips) {
  const int together = call.interleaved_rows;
  Value* row_bytes = e.Div(e.Mul(call.depth, ByteSize(scheme.weight)), BlockValues(scheme.weight));
  const SweepPlace place = Sweep(e, {call.ahead->base, e.Mul(call.ahead->pitch, together)},
                                 e.isa().panel_width() / together, e.Mul(row_bytes, together),
                                 e.CreateMul(trips, call.turns));
  Value* earlier = e.CreateMul(call.turn, trips);
  return [=, &e, bytes = TripBytes(e.isa(), scheme)](Value* trip) {
    Value* start = place(e.CreateAdd(earlier, trip));
    // Enough for two turns to fetch it all. More turns overlap, which costs little.
    for (int line = 0; line * kCacheLine * 2 < bytes; ++line)
      e.Prefetch(e.At(start, line * kCacheLine), /*level=*/2);
  };
}

TripFetcher PackedFetcher(Emitter& e, const Scheme& scheme, const PanelCall& call, Value* trips) {
  const int64_t bytes = TripBytes(e.isa(), scheme);
  Value* panel_bytes = e.Mul(trips, bytes);
  const SweepPlace offset = SharedSweep(e, bytes, trips, call.turn, call.turns, kBytesAhead);
  return [=, &e, panel = call.panels.base, next = call.ahead->base](Value* trip) {
    Value* at = offset(trip);
    Value* start = e.CreateSelect(e.CreateICmpSLT(at, panel_bytes), e.At(panel, at),
                                  e.At(next, e.CreateSub(at, panel_bytes)));
    for (int line = 0; line * kCacheLine < bytes; ++line)
      e.Prefetch(e.At(start, line * kCacheLine), /*level=*/1);
  };
}

// One turn that only waits for memory, which gives a single stream two thirds of its speed. This
// fetches the next panel from several places at once.
TripFetcher SpreadFetcher(Emitter& e, const Scheme& scheme, const PanelCall& call, Value* trips) {
  constexpr int kStreams = 4;
  const int64_t bytes = TripBytes(e.isa(), scheme);
  Value* stream_trips = e.CeilDiv(trips, kStreams);
  return [=, &e, next = call.ahead->base](Value* trip) {
    Value* first = e.CreateMul(e.CreateAnd(trip, kStreams - 1), stream_trips);
    Value* start = e.At(next, e.CreateAdd(first, e.Div(trip, kStreams)), bytes);
    for (int line = 0; line * kCacheLine < bytes; ++line)
      e.Prefetch(e.At(start, line * kCacheLine), /*level=*/2);
  };
}

}  // namespace

SweepPlace Sweep(Emitter& e, Rows rows, int count, Value* row_bytes, Value* steps) {
  return [=, &e, pace = Pace(e, count, steps)](Value* step) {
    Value* passed = e.CreateMul(step, pace);
    Value* within = e.CreateMul(e.CreateAnd(passed, (1 << kFractionBits) - 1), row_bytes);
    return e.At(rows.Row(e, e.CreateLShr(passed, kFractionBits)),
                e.CreateLShr(within, kFractionBits));
  };
}

SweepPlace SharedSweep(Emitter& e, int64_t step_bytes, Value* steps, Value* turn, Value* turns,
                       int64_t margin) {
  Value* pace = Pace(e, step_bytes, turns);
  Value* share = e.CreateLShr(e.CreateMul(steps, pace), kFractionBits);
  Value* lead =
      e.CreateAdd(e.Add(e.Mul(steps, step_bytes), margin), e.CreateMul(e.Add(turn, -1), share));
  return [=, &e](Value* step) {
    return e.CreateAdd(lead, e.CreateLShr(e.CreateMul(step, pace), kFractionBits));
  };
}

TripFetcher MakeTripFetcher(Emitter& e, const Scheme& scheme, int rows, const PanelCall& call) {
  if (!call.ahead) return [](Value*) {};
  Value* trips = e.CeilDiv(call.depth, PanelTripDepth(scheme));
  // The cores that have the widest vectors gain nothing from it.
  if (call.packed && rows <= 2 && e.isa().lanes < 16) return SpreadFetcher(e, scheme, call, trips);
  return (call.packed ? PackedFetcher : RowFetcher)(e, scheme, call, trips);
}

}  // namespace tilejit::cpu
