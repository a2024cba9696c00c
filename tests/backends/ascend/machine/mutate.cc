#include "tests/backends/ascend/machine/mutate.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "backends/ascend/program/allow_list.h"

namespace tilejit::ascend {
namespace {

// Lists the edits that would each make one mistake.
class Editor {
 public:
  Editor(Chip chip, Mutation mutation, std::mt19937& random)
      : chip_(chip), mutation_(mutation), random_(random) {}

  void Visit(Body& body, Block& block) {
    for (auto it = block.begin(); it != block.end(); ++it) {
      if (auto* loop = std::get_if<For>(&it->what)) {
        Visit(body, loop->body);
      } else if (auto* branch = std::get_if<If>(&it->what)) {
        Visit(body, branch->then);
        Visit(body, branch->otherwise);
      } else if (const auto* declaration = std::get_if<DeclareTile>(&it->what)) {
        VisitTile(body.tiles[static_cast<int>(declaration->tile)]);
      } else if (const auto* instruction = std::get_if<Instruction>(&it->what)) {
        VisitInstruction(body, *instruction);
      } else {
        VisitSync(block, it);
      }
    }
  }

  std::vector<std::function<void()>> edits;

 private:
  void Offer(Mutation mutation, bool applies, std::function<void()> edit) {
    if (mutation == mutation_ && applies) edits.push_back(std::move(edit));
  }

  void VisitSync(Block& block, Block::iterator it) {
    const auto drop = [&block, it] { block.erase(it); };
    Offer(Mutation::kDropWait, std::holds_alternative<WaitFlag>(it->what), drop);
    Offer(Mutation::kDropBarrier, std::holds_alternative<Barrier>(it->what), drop);
    const auto* set = std::get_if<SetFlag>(&it->what);
    if (set == nullptr) return;
    const auto wait = std::find_if(it, block.end(), [&](const Statement& later) {
      const auto* candidate = std::get_if<WaitFlag>(&later.what);
      return candidate != nullptr && candidate->flag == set->flag;
    });
    Offer(Mutation::kDropSetAndWait, wait != block.end(), [&block, wait, drop] {
      block.erase(wait);
      drop();
    });
  }

  void VisitTile(Tile& tile) {
    Offer(Mutation::kClearCompact, tile.compact, [&] { tile.compact = false; });
    // A view's offset says which elements are meant, so only owners have an address to get wrong.
    Offer(Mutation::kShiftAddress, !tile.owner, [&] {
      const int64_t shift = int64_t{4} << random_() % 17, address = tile.address.value;
      tile.address = shift <= address && random_() % 2 ? address - shift : address + shift;
    });
    Offer(Mutation::kWidenValidRows, tile.valid_rows != tile.rows,
          [&] { tile.valid_rows = random_() % 2 ? tile.rows : tile.valid_rows + 1; });
  }

  // Retypes all of an instruction's data, so that its operands still agree.
  void VisitInstruction(Body& body, const Instruction& instruction) {
    const Type from = DataType(body, instruction);
    for (Type to : {Type::kU8, Type::kU16, Type::kI16, Type::kBF16, Type::kU32, Type::kI32}) {
      const bool illegal = instruction.op != Op::kConvert && !Allows(chip_, instruction.op, to);
      Offer(Mutation::kSwapType, illegal, [&body, &instruction, from, to] {
        for (const Operand& operand : instruction.operands) {
          const auto* id = std::get_if<TileId>(&operand);
          if (id != nullptr && body[*id].type == from) body.tiles[static_cast<int>(*id)].type = to;
        }
      });
    }
  }

  Chip chip_;
  Mutation mutation_;
  std::mt19937& random_;
};

}  // namespace

std::optional<Program> Mutate(Program program, Mutation mutation, std::mt19937& random) {
  Editor editor(program.chip, mutation, random);
  for (Kernel& kernel : program.kernels) {
    for (std::optional<Body>* body : {&kernel.cube, &kernel.vector}) {
      if (*body) editor.Visit(**body, (*body)->statements);
    }
  }
  if (editor.edits.empty()) return std::nullopt;
  editor.edits[random() % editor.edits.size()]();
  return program;
}

}  // namespace tilejit::ascend
