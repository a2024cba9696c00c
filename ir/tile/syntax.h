#pragma once

#include <array>

#include "absl/strings/string_view.h"

#include "ir/tile/tile_ir.h"

// The parts of each op, in the order of its text. One description serves the printer, the parser
// and the check of definitions, so they cannot disagree. An `Io` has:
//   Token(text)                         fixed text
//   Define(value), DefineTile(value)    a result
//   Use(index), UseTile(value)
//   Scalar(op), Type(dtype), Buffer(i), Symbol(i), Axis(i), Entry(i32), Literal(value)
//   Optional(token, item, each), List(items, each)
// Loops and branches have bodies, and are left to each Io.
namespace tilejit::ir::tile {

inline constexpr std::array<absl::string_view, 5> kSpaceNames = {"vec", "mat", "left", "right",
                                                                 "acc"};
inline constexpr std::array<absl::string_view, 6> kLayoutNames = {"nd", "dn", "panels",
                                                                  "nz", "zn", "zz"};
inline constexpr std::array<absl::string_view, 3> kAccessNames = {"in", "out", "inout"};

// In the order of Op::kind. Arithmetic on indices goes by its scalar op's name.
inline constexpr std::array<absl::string_view, std::variant_size_v<decltype(Op::kind)>> kOpNames = {
    "symbol", "block",  "",         "read", "write",     "for",    "if",
    "load",   "store",  "splat",    "iota", "broadcast", "narrow", "map",
    "lookup", "reduce", "collapse", "scan", "argsort",   "mma",    "move"};

template <typename Io, typename I>
void PairSyntax(Io& io, absl::string_view name, I& first, I& second) {
  io.Token(name);
  io.Token("(");
  io.Use(first);
  io.Token(",");
  io.Use(second);
  io.Token(")");
}

template <typename Io, typename Q>
void QuantizingSyntax(Io& io, Q& quantizing) {
  io.Optional("quantized_for", quantizing, [&](auto& how) {
    io.Type(how.format);
    io.Token("by");
    io.Use(how.block);
  });
}

template <typename Io, typename A>
void AddressSyntax(Io& io, A& address) {
  io.Buffer(address.buffer);
  io.Token("[");
  io.Use(address.offset);
  io.Token("]");
  io.Optional("slice", address.slice, [&](auto& slice) { io.Use(slice); });
  PairSyntax(io, "strides", address.row_stride, address.col_stride);
  io.Optional("runs", address.runs,
              [&](auto& runs) { PairSyntax(io, "of", runs.rows, runs.stride); });
}

template <typename Io, typename K>
void Syntax(Io& io, K& op) {
  using Kind = std::remove_const_t<K>;
  if constexpr (std::is_same_v<Kind, op::Symbol>) {
    io.Symbol(op.index);
    io.Define(op.result);
  } else if constexpr (std::is_same_v<Kind, op::Block>) {
    io.Axis(op.axis);
    io.Define(op.start);
    io.Define(op.size);
  } else if constexpr (std::is_same_v<Kind, op::Arith>) {
    io.Scalar(op.op);
    io.List(op.operands, [&](auto& operand) { io.Use(operand); });
    io.Define(op.result);
  } else if constexpr (std::is_same_v<Kind, op::Read> || std::is_same_v<Kind, op::Write>) {
    io.Buffer(op.buffer);
    io.Token("[");
    io.Use(op.offset);
    io.Token("]");
    if constexpr (std::is_same_v<Kind, op::Read>) {
      io.Define(op.result);
    } else {
      io.Token(",");
      io.Use(op.value);
    }
  } else if constexpr (std::is_same_v<Kind, op::Collapse>) {
    io.Scalar(op.op);
    io.UseTile(op.tile);
    io.Define(op.result);
  } else if constexpr (std::is_same_v<Kind, op::Store>) {
    AddressSyntax(io, op.to);
    io.Token(",");
    io.UseTile(op.tile);
    io.Optional("adds", op.adds, [&](auto& condition) { io.Use(condition); });
    QuantizingSyntax(io, op.quantized_for);
  } else {
    if constexpr (requires { op.op; }) io.Scalar(op.op);
    if constexpr (std::is_same_v<Kind, op::Load>) {
      AddressSyntax(io, op.from);
      io.Optional("ids", op.ids, [&](auto& ids) {
        io.UseTile(ids);
        io.Token("*");
        io.Use(op.id_stride);
        io.Optional("below", op.id_limit, [&](auto& limit) { io.Use(limit); });
      });
      io.Optional("as", op.format, [&](auto& format) { io.Type(format); });
      io.Optional("scales", op.scales, [&](auto& scales) {
        io.Type(scales.dtype);
        AddressSyntax(io, scales.from);
        PairSyntax(io, "per", scales.rows, scales.cols);
        PairSyntax(io, "from", scales.first_row, scales.first_col);
        io.Optional("zeros", scales.zeros, [&](auto& zeros) { AddressSyntax(io, zeros); });
      });
      io.Optional("packed", op.packed,
                  [&](auto& blocks) { PairSyntax(io, "in", blocks.rows, blocks.cols); });
      QuantizingSyntax(io, op.quantized_for);
    } else if constexpr (std::is_same_v<Kind, op::Splat>) {
      io.Literal(op.value);
    } else if constexpr (std::is_same_v<Kind, op::Iota>) {
      io.Use(op.start);
    } else if constexpr (std::is_same_v<Kind, op::Map>) {
      io.List(op.operands, [&](auto& operand) { io.UseTile(operand); });
    } else if constexpr (std::is_same_v<Kind, op::Mma>) {
      io.UseTile(op.acc);
      io.Token(",");
      io.UseTile(op.left);
      io.Token(",");
      io.UseTile(op.right);
      io.Optional("quantize", op.quantize, [&](auto& values) { io.Use(values); });
    } else {
      io.UseTile(op.tile);
    }
    if constexpr (std::is_same_v<Kind, op::Move>) {
      io.Optional("from", op.first_col, [&](auto& column) { io.Use(column); });
    }
    if constexpr (std::is_same_v<Kind, op::Lookup>) {
      io.Token("in");
      io.List(op.table, [&](auto& entry) { io.Entry(entry); });
    }
    io.DefineTile(op.result);
  }
}

}  // namespace tilejit::ir::tile
