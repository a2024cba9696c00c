#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"

#include "ir/formats/packing.h"
#include "ir/math/scalar_op.h"
#include "ir/plan/alias.h"
#include "ir/plan/exchange.h"
#include "ir/types/dim.h"
#include "ir/types/dtype.h"

// The graph after specialization: every op is expanded into these few primitives, and every
// rounding is an explicit cast. Each back end therefore computes the same function.
namespace tilejit::ir {

using NodeId = int;

// How the bytes of a weight stand for floats. The weight is [.., N, bytes of a row] with unit
// stride along each row, as u8; or as i8, if that is the format. K is a constant multiple of
// kActivationGroup.
struct Quantization {
  DType format;
  // If not 0, an operand holds one scale for each block of this many rows by this many values of K:
  // [.., ceil(N / rows), ceil(K / depth)].
  int64_t scale_rows = 0;
  int64_t scale_depth = 0;
  DType scale_type = DType::kF32;  // A float; or e8m0 or e4m3, which the operand holds as u8.
  bool has_zeros = false;          // Another operand, of that shape, holds zero points.
  int x_block = 0;                 // If x is quantized, so many of a row's values share a scale.
  bool operator==(const Quantization&) const = default;
};

namespace primitive {

struct Input {
  int index;  // Into PrimitiveGraph::inputs.
  bool operator==(const Input&) const = default;
};

// Rank 0. A Dim is evaluated at the call and cast to the node's type; a double is rounded to f32,
// which is then the node's type.
struct Constant {
  std::variant<Dim, double> value;
  bool operator==(const Constant&) const = default;
};

// 0, 1, 2, ... as i32, in rank 1.
struct Iota {
  bool operator==(const Iota&) const = default;
};

// Constants, as f32 in rank 1.
struct Table {
  static constexpr int64_t kMaxSize = 4096;

  std::vector<float> values;
  bool operator==(const Table&) const = default;
};

// The views. They move no data.
struct Reshape {  // In row-major order. Strides can always express it.
  bool operator==(const Reshape&) const = default;
};
struct Transpose {
  std::vector<int> axes;  // Result axis i is the operand's axis axes[i].
  bool operator==(const Transpose&) const = default;
};
struct Slice {
  int axis;
  Dim start;
  int64_t step;  // Positive.
  bool operator==(const Slice&) const = default;
};

// Its operand as it is. Who reads a view reads memory, so this keeps the operand out of its
// readers' kernels.
struct Stored {
  bool operator==(const Stored&) const = default;
};

// The operands broadcast to the node's shape as in NumPy. Only a constant size of 1 broadcasts.
struct Map {
  ScalarOp op;
  bool operator==(const Map&) const = default;
};

// Over the last axis, which stays with size 1. The type is f32 or a signed integer, and is kept.
struct Reduce {
  ScalarOp op;  // kAdd, kMax or kMin.
  bool operator==(const Reduce&) const = default;
};

// The running sums along the last axis, added in any order. The type is f32, i32 or i64.
struct Scan {
  bool operator==(const Scan&) const = default;
};

// Each operand is a slice of the result along `axis`, and together they fill it. They have its type
// and its other sizes.
struct Concat {
  struct Part {
    Dim start;
    int64_t step;
    bool operator==(const Part&) const = default;
  };

  int axis;
  std::vector<Part> parts;  // One for each operand.
  bool operator==(const Concat&) const = default;
};

// (source, ids), both of the node's rank: out[.., i, ..] = source[.., ids[.., i, ..], ..] along
// `axis`, while the other axes broadcast. The ids are i32 and in range, or -1, which gives zeros
// and reads nothing.
struct Gather {
  int axis;
  bool operator==(const Gather&) const = default;
};

// (x, ids [n], rows): x, with out[.., ids[i], ..] = rows[.., i, ..] along `axis`, cast to x's type.
// The ids are i32, in range and distinct; or -1, which writes nothing.
struct Scatter {
  // The output that this node is, or that later scatters and reshapes make of it.
  struct Home {
    int output;
    Shape strides;  // The node's, which are those of that output in the node's shape.
    bool operator==(const Home&) const = default;
  };

  int axis;
  std::optional<Home> home;
  bool operator==(const Scatter&) const = default;
};

// (x [.., K], w [N, K]) gives [.., N]. Floats of any types accumulate in f32; integers up to i32
// accumulate in i32 and wrap. An integer w may also meet a float x, as f32. K is at least 1.
// Batched: (x [.., M, K], w [.., N, K]), whose leading axes broadcast. On the last of those, w may
// also have a constant size that divides x's, and each of its matrices then serves so many in turn.
// Grouped: (x [R, K], w [E, N, K], offsets i32 [E + 1]). Rows offsets[e] to offsets[e + 1] meet
// w[e]. Rows from offsets[E] on are unspecified.
// MatmulOperands names the operands.
struct Matmul {
  // What is done to x, which is a float, before it meets a quantized weight.
  enum class Left : uint8_t {
    kAsItIs,
    // Each Quantization::x_block values become q * scale, as the op `quantize` gives them.
    kQuantized,
    // x is MxRounding::values, and the weight's scales are e8m0 for 1 by kActivationGroup. The
    // rounding's two parts are operands too, but are not read.
    kMxValues,
    // x is MxRounding::elements, to be multiplied with its scales. A back end that can do so makes
    // such a node from one of kMxValues.
    kMxElements,
  };

  std::optional<Quantization> quantization;
  Left left = Left::kAsItIs;
  // If set, the weight is a view of whole, dense panels, whose elements lie in this order.
  Packing packing;
  bool operator==(const Matmul&) const = default;
};

// The floats that a quantized weight stands for. WeightOperands names the operands. With offsets,
// as a grouped Matmul has them, the matrices of groups that have no rows are left unspecified.
struct Dequantize {
  Quantization quantization;
  bool operator==(const Dequantize&) const = default;
};

// The i32 positions of the first k values of each row in a stable sort, where k is the node's last
// size. NaN is above every number, and the two zeros are equal. The operand is not i64 or u8.
struct TopK {
  bool descending = true;
  bool operator==(const TopK&) const = default;
};

// Copies integer ids to i32, and fails the call if one is outside [0, limit). With `allow_empty`,
// -1 and `limit` are legal too, and both become -1.
struct CheckIds {
  Dim limit;
  bool allow_empty;
  // For a Scatter: -1 is legal, and of equal ids all but the last become -1.
  bool keeps_last = false;
  // They are the sizes of groups, and the result is their running sum. No size may be negative, or
  // take that sum past `limit`.
  bool accumulates = false;
  bool operator==(const CheckIds&) const = default;
};

// A stable counting sort of R checked ids (any shape, read in row-major order). Its results lie end
// to end in one i32 vector, and only SortResult nodes read them. If the rows are in order already,
// the operand is where each group ends, and only kOffsets and kGroups are written.
struct GroupBy {
  enum Result : uint8_t {
    kOffsets,  // [groups + 1]: where each group's rows begin, then the number of rows in use.
    kPlaces,   // [R]: the row of each slot, or -1 for an empty slot.
    kTokens,   // [R]: for each row, its slot / slots_per_token; -1 past the rows in use.
    kGroups,   // [R]: for each row, its id; -1 past the rows in use.
    kEnd,
  };

  Dim Start(Result result) const {
    return result == kOffsets ? 0 : slots * (result - kPlaces) + groups + 1;
  }

  int64_t groups;
  Dim slots;  // R.
  int64_t slots_per_token;
  bool has_empty_slots;  // Whose rows the epilogue of a grouped matmul must write.
  bool is_in_order = false;
  bool operator==(const GroupBy&) const = default;
};

// A view of one result of a GroupBy, in any shape.
struct SortResult {
  GroupBy::Result which;
  bool operator==(const SortResult&) const = default;
};

// Its operands are the buffers that exchange.h lists before the result, each dense and at the start
// of its memory. The other ranks wait for it, so it stays even if it is empty, unused or repeated.
struct Exchange {
  ExchangeKind kind;
  int64_t ranks = 0;
  bool operator==(const Exchange&) const = default;
};

}  // namespace primitive

using Primitive =
    std::variant<primitive::Input, primitive::Constant, primitive::Iota, primitive::Reshape,
                 primitive::Transpose, primitive::Slice, primitive::Stored, primitive::Map,
                 primitive::Reduce, primitive::Gather, primitive::Matmul, primitive::Dequantize,
                 primitive::TopK, primitive::CheckIds, primitive::GroupBy, primitive::SortResult,
                 primitive::Exchange, primitive::Table, primitive::Scan, primitive::Concat,
                 primitive::Scatter>;

struct Node {
  Primitive op;
  std::vector<NodeId> operands;
  DType dtype;
  Shape shape;
  int call;  // Into PrimitiveGraph::calls; -1 for a node that no call made.

  template <typename Op>
  const Op* As() const {
    return std::get_if<Op>(&op);
  }
  bool IsView() const {
    return As<primitive::Reshape>() || As<primitive::Transpose>() || As<primitive::Slice>() ||
           As<primitive::Stored>() || As<primitive::SortResult>();
  }
  // The operands whose values are needed.
  absl::Span<const NodeId> Reads() const;
};

// The operands of a Dequantize or a Matmul that describe its weight, in their order.
struct WeightOperands {
  explicit WeightOperands(const Node& node);

  NodeId w;
  std::optional<NodeId> offsets;
  std::optional<NodeId> scales;
  std::optional<NodeId> zeros;
};

// A Matmul's operands are x, those of its weight, and then the two parts of an MX rounding.
struct MatmulOperands : WeightOperands {
  explicit MatmulOperands(const Node& matmul);

  NodeId x;
  std::optional<NodeId> mx_elements;
  std::optional<NodeId> mx_scales;
};

// A value that is known only at the call: a dynamic dimension, a stride or the capacity.
struct Symbol {
  std::string name;
  int64_t typical;  // What schedules are chosen for. Code is right for any value from 0 up.
};

// An input or output, as the caller stores it. One of a quantized type appears as its bytes.
struct Parameter {
  std::string name;
  DType dtype;
  Shape shape;
  Shape strides;  // In elements. The data need not be aligned.
  // Each index of the first axis has its own base pointer, and strides[0] is 0.
  bool sliced = false;
  std::optional<DType> format;  // The quantized type whose bytes these are.
};

// The shape in values of a quantized tensor whose bytes have this shape.
Shape ShapeInValues(Shape bytes, DType format);

// A fact about the symbols that the expansion relied on.
struct Guard {
  enum Kind : uint8_t { kZero, kNotNegative };
  Kind kind;
  Dim value;

  bool HoldsFor(int64_t number) const {
    return kind == kZero ? number == 0 : number >= 0 && number != kOverflow;
  }
  bool operator==(const Guard&) const = default;
};

// If the experts are sharded: how many tokens a rank has room for from each rank. It is the most
// that any of `tokens` comes to on any rank.
struct Capacity {
  int symbol;
  std::vector<Dim> tokens;
};

struct PrimitiveGraph {
  std::vector<Symbol> symbols;
  std::vector<Parameter> inputs;
  std::vector<Parameter> outputs;
  // Operands come before their users, and no node is dead. Every CheckIds and Exchange comes
  // before any node that is stored to an output, so a call with a bad id or a missing rank can stop
  // with its outputs untouched. Exchanges keep the order of the source graph.
  std::vector<Node> nodes;
  // The node stored to each output, of the output's shape. It is cast to the output's type, and is
  // computed: it is no input or view.
  // Or it is a Scatter whose home is that output, which it equals in row-major order.
  std::vector<NodeId> results;
  std::vector<Alias> aliases;  // Those that a call may have. See aliases.h.
  std::vector<Guard> guards;
  std::optional<Capacity> capacity;
  // The op behind each call of the source graph, for kernel names and messages.
  std::vector<std::string> calls;

  std::vector<std::string> SymbolNames() const;
  std::vector<int64_t> TypicalSymbols() const;
};

// If the node gathers a row for each sorted row, by this result of a GroupBy: that GroupBy.
std::optional<NodeId> SortBehindGather(const PrimitiveGraph& graph, const Node& node,
                                       primitive::GroupBy::Result by);

// If the node is its last operand but for the rows of a GroupBy's empty slots: that GroupBy.
std::optional<NodeId> SortBehindMask(const PrimitiveGraph& graph, const Node& node);

// Whether a Matmul has a matrix of weights for each index of its leading axes.
bool IsBatched(const PrimitiveGraph& graph, const Node& matmul);
// How many consecutive indices of its last leading axis share a matrix, if that is a constant;
// or 1.
int64_t BatchesPerMatrix(const PrimitiveGraph& graph, const Node& matmul);

// The type of a Matmul's weight, which for a quantized one is its format.
DType WeightType(const PrimitiveGraph& graph, const Node& matmul);

// The error for the id `id`, found at row-major `position` by the CheckIds node `check`.
absl::Status BadIdError(const PrimitiveGraph& graph, NodeId check, int64_t position, int64_t id,
                        absl::Span<const int64_t> symbols);

}  // namespace tilejit::ir
