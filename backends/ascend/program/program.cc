#include "backends/ascend/program/program.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace tilejit::ascend {
namespace {

std::string FreshName(const Body& body, absl::string_view hint) {
  std::string name;
  for (char c : hint) {
    const bool fits = name.empty() ? absl::ascii_isalpha(c) : absl::ascii_isalnum(c) || c == '_';
    if (fits) name += c;
  }
  return absl::StrCat(name.empty() ? "t" : name, "_", body.tiles.size() + body.variables.size());
}

}  // namespace

TileId Body::AddTile(Tile tile) {
  tile.name = FreshName(*this, tile.name);
  tiles.push_back(std::move(tile));
  return static_cast<TileId>(tiles.size() - 1);
}

VariableId Body::AddVariable(absl::string_view name, bool is_mutable) {
  variables.push_back({FreshName(*this, name), is_mutable});
  return static_cast<VariableId>(variables.size() - 1);
}

bool ReachesWindows(const Statement& statement) {
  if (const auto* instruction = std::get_if<Instruction>(&statement.what)) {
    return instruction->op == Op::kGet || instruction->op == Op::kPut;
  }
  return std::holds_alternative<Notify>(statement.what) ||
         std::holds_alternative<Await>(statement.what);
}

Pipe PipeOf(Chip chip, const Body& body, const Instruction& instruction) {
  const OpInfo& info = Info(instruction.op);
  if (info.pipe) return *info.pipe;
  if (instruction.op == Op::kPop) return chip == Chip::kA2A3 ? Pipe::kMte2 : Pipe::kV;
  const Space source = body[instruction.tile(1)].space;
  if (source == Space::kAcc) return Pipe::kFix;
  if (info.form == Form::kStore) return Pipe::kMte3;
  return source == Space::kUb ? Pipe::kV : Pipe::kMte1;
}

CubeOperands::CubeOperands(const Instruction& instruction) {
  const Op op = instruction.op;
  const bool scaled = op == Op::kMatmulMx || op == Op::kMatmulMxAcc;
  int next = 0;
  result = instruction.tile(next++);
  if (op == Op::kMatmulAcc || op == Op::kMatmulMxAcc) addend = instruction.tile(next++);
  left = instruction.tile(next++);
  if (scaled) left_scale = instruction.tile(next++);
  right = instruction.tile(next++);
  if (scaled) right_scale = instruction.tile(next++);
  if (op == Op::kMatmulBias) bias = instruction.tile(next);
}

Type DataType(const Body& body, const Instruction& instruction) {
  if (instruction.op == Op::kRelease) return Type::kF32;  // It has no data, and any type will do.
  const Form form = Info(instruction.op).form;
  if (form == Form::kMatmul) return body[CubeOperands(instruction).left].type;
  const bool of_source = form == Form::kStore || form == Form::kCopy || form == Form::kCompare ||
                         form == Form::kConvert;
  return body[instruction.tile(of_source ? 1 : 0)].type;
}

}  // namespace tilejit::ascend
