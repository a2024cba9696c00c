#include "backends/ascend/pto/operands.h"

#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

#include "backends/ascend/program/chip.h"

namespace tilejit::ascend {
namespace {

std::string Upper(Named auto value) { return absl::AsciiStrToUpper(Name(value)); }

// Whether the two values of an e2m1x2 are in neighbouring rows.
bool PairsRows(const Tile& tile) {
  return tile.layout == Layout::kDN || tile.layout == Layout::kZN;
}

}  // namespace

std::string PipeName(std::optional<Pipe> pipe) { return "PIPE_" + (pipe ? Upper(*pipe) : "ALL"); }

std::array<std::string, 3> FlagArguments(const Flag& flag) {
  return {PipeName(flag.from), PipeName(flag.to), absl::StrCat("EVENT_ID", flag.event)};
}

std::string ModeName(Comparison comparison) { return Upper(comparison); }
std::string ModeName(Rounding rounding) { return Upper(rounding); }
std::string ModeName(Saturation saturation) { return saturation == Saturation::kOn ? "ON" : "OFF"; }

Expr AddressOf(const Body& body, const Tile& tile) {
  return tile.owner ? body[*tile.owner].address + tile.address : tile.address;
}

Tile InValues(Tile tile) {
  Expr& valid = PairsRows(tile) ? tile.valid_rows : tile.valid_cols;
  valid = valid * ValuesIn(tile.type);
  (PairsRows(tile) ? tile.rows : tile.cols) *= ValuesIn(tile.type);
  return tile;
}

std::vector<Operand> OperandsInValues(const Body& body, const Instruction& instruction) {
  std::vector<Operand> operands = instruction.operands;
  if (instruction.op == Op::kExtract) {
    const Tile& from = body[instruction.tile(1)];
    Expr& origin = std::get<Expr>(operands[PairsRows(from) ? 2 : 3]);
    origin = origin * ValuesIn(from.type);
  }
  return operands;
}

const Tile& TransferredTile(const Body& body, const Instruction& transfer) {
  return body[transfer.tile(Info(transfer.op).form == Form::kLoad ? 0 : 1)];
}

bool HoldsScales(const Tile& tile) { return tile.space == Space::kL1 && tile.type == Type::kE8M0; }

Tile Turned(Tile tile) {
  tile.layout = Layout::kNZ;
  std::swap(tile.rows, tile.cols);
  std::swap(tile.valid_rows, tile.valid_cols);
  return tile;
}

std::optional<FractalLoad> AsFractalLoad(const Body& body, const Instruction& instruction) {
  if (instruction.op != Op::kLoad) return std::nullopt;
  const auto& view = std::get<GlobalView>(instruction.operands[1]);
  if (!view.is_fractal()) return std::nullopt;
  const Tile& tile = body[instruction.tile(0)];
  const std::optional turned =
      view.layout == Layout::kZN ? std::optional(Turned(tile)) : std::nullopt;
  const Tile& loaded = turned ? *turned : tile;
  const int64_t block = kBlockBytes / ByteSize(tile.type);
  return FractalLoad{turned, loaded.valid_cols / block, loaded.valid_rows / kFractal, block,
                     view.stride * block};
}

}  // namespace tilejit::ascend
