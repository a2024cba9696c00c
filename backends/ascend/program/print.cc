#include <charconv>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "backends/ascend/program/text.h"
#include "ir/support/overloaded.h"

namespace tilejit::ascend {
namespace {

using absl::StrAppend;
using absl::StrCat;

// The shortest text that reads back as the same float.
std::string FloatText(float value) {
  char text[32];
  return std::string(text, std::to_chars(text, text + sizeof text, value).ptr);
}

std::string FlagText(const Flag& flag) {
  return StrCat(Name(flag.from), ", ", Name(flag.to), ", ", flag.event);
}

class BodyPrinter {
 public:
  BodyPrinter(const Kernel& kernel, const Body& body) : kernel_(kernel), body_(body) {}

  // Operators that bind less tightly than `context` get parentheses.
  std::string Text(const Expr& expr, int context = 0) const {
    if (expr.kind == Expr::kConstant) return StrCat(expr.value);
    if (expr.kind == Expr::kSymbol) return kernel_.symbols[expr.value];
    if (expr.kind == Expr::kVariable) return body_.variables[expr.value].name;
    const ExprSyntax& syntax = SyntaxOf(expr.kind);
    if (syntax.arity == 0) return std::string(syntax.spelling);
    if (syntax.precedence == 0) {
      const auto append = [&](std::string* out, const Expr& operand) { *out += Text(operand); };
      return StrCat(syntax.spelling, "(", absl::StrJoin(expr.operands, ", ", append), ")");
    }
    const std::string text = StrCat(Text(expr.operands[0], syntax.precedence), " ", syntax.spelling,
                                    " ", Text(expr.operands[1], syntax.precedence + 1));
    return syntax.precedence < context ? StrCat("(", text, ")") : text;
  }

  std::string Head(const Statement& statement) const {
    return Match(
        statement.what, [&](const DeclareTile& s) { return Declaration(body_[s.tile]); },
        [&](const Let& s) {
          const Variable& variable = body_[s.variable];
          return StrCat(variable.is_mutable ? "var " : "let ", variable.name, " = ", Text(s.value));
        },
        [&](const Assign& s) {
          return StrCat("set ", body_[s.variable].name, " = ", Text(s.value));
        },
        [&](const For& s) {
          return StrCat("for ", body_[s.index].name, " = ", Text(s.begin), " to ", Text(s.end),
                        s.step == 1 ? "" : " step " + Text(s.step));
        },
        [&](const If& s) { return "if " + Text(s.condition); },
        [&](const Read& s) {
          return StrCat("read ", body_[s.variable].name, " = ", PlaceText(s.place));
        },
        [&](const Write& s) { return StrCat("write ", PlaceText(s.place), " = ", Text(s.value)); },
        [](const Flush&) { return std::string("flush"); },
        [](const SyncAll&) { return std::string("sync_all"); },
        [](const SetFlag& s) { return "set_flag " + FlagText(s.flag); },
        [](const WaitFlag& s) { return "wait_flag " + FlagText(s.flag); },
        [](const Barrier& s) { return StrCat("barrier ", s.pipe ? Name(*s.pipe) : "all"); },
        [&](const Notify& s) {
          return StrCat("notify ", PlaceText(s.signal), " = ", Text(s.epoch));
        },
        [&](const Await& s) {
          return StrCat("await ", PlaceText(s.signal), " >= ", Text(s.epoch), " from ",
                        Text(s.from), " within ", Text(s.ticks), " else ", PlaceText(s.report));
        },
        [&](const Instruction& s) { return InstructionText(s); });
  }

  // Appends the block with its braces, and no final newline.
  void AppendBlock(const Block& block, int indent, std::string& out) const {
    out += " {\n";
    absl::string_view stage;
    for (const Statement& statement : block) {
      if (statement.stage != stage && !statement.stage.empty()) {
        StrAppend(&out, std::string(indent + 2, ' '), "stage ", statement.stage, "\n");
      }
      stage = statement.stage;
      StrAppend(&out, std::string(indent + 2, ' '), Head(statement));
      if (const auto* loop = std::get_if<For>(&statement.what)) {
        AppendBlock(loop->body, indent + 2, out);
      } else if (const auto* branch = std::get_if<If>(&statement.what)) {
        AppendBlock(branch->then, indent + 2, out);
        if (!branch->otherwise.empty()) AppendBlock(branch->otherwise, indent + 2, out += " else");
      }
      out += "\n";
    }
    StrAppend(&out, std::string(indent, ' '), "}");
  }

 private:
  std::string Declaration(const Tile& tile) const {
    std::string text = StrCat("tile ", tile.name, ": ", Name(tile.space), " ", Name(tile.type), "[",
                              tile.rows, ", ", tile.cols, "] ", Name(tile.layout));
    if (tile.valid_rows != tile.rows || tile.valid_cols != tile.cols) {
      StrAppend(&text, " valid [", Text(tile.valid_rows), ", ", Text(tile.valid_cols), "]");
    }
    if (tile.compact) text += " compact";
    if (tile.owner) StrAppend(&text, " in ", body_[*tile.owner].name);
    return StrCat(text, " at ", Text(tile.address));
  }

  // Up to the offset, with the parenthesis still open.
  std::string ViewStart(const GlobalView& view) const {
    return StrCat(Name(view.type), " ", kernel_.buffers[view.buffer].name,
                  view.slice ? StrCat("[", Text(*view.slice), "]") : "", "(", Text(view.offset));
  }

  std::string PlaceText(const Place& place) const {
    return Match(
        place, [&](const GlobalView& view) { return ViewStart(view) + ")"; },
        [&](const TileElement& e) { return StrCat(body_[e.tile].name, "(", Text(e.offset), ")"); });
  }

  std::string InstructionText(const Instruction& instruction) const {
    const auto append = [&](std::string* out, const Operand& operand) {
      *out += Match(
          operand, [&](TileId id) { return body_[id].name; },
          [&](const GlobalView& view) {
            return StrCat(ViewStart(view), ", ", Text(view.stride), ")",
                          view.layout == Layout::kND ? "" : StrCat(" ", Name(view.layout)));
          },
          [&](const Expr& expr) { return Text(expr); },
          [](float value) { return FloatText(value); },
          [](Named auto mode) { return std::string(Name(mode)); });
    };
    return StrCat(Info(instruction.op).name, instruction.operands.empty() ? "" : " ",
                  absl::StrJoin(instruction.operands, ", ", append));
  }

  const Kernel& kernel_;
  const Body& body_;
};

void AppendKernel(const Kernel& kernel, std::string& out) {
  StrAppend(&out, "\nkernel ", kernel.name, " {\n");
  for (const std::string& symbol : kernel.symbols) StrAppend(&out, "  symbol ", symbol, "\n");
  for (const Parameter& buffer : kernel.buffers) {
    if (buffer.window) {
      StrAppend(&out, "  window ", buffer.name, "\n");
    } else {
      StrAppend(&out, buffer.written ? "  out " : "  in ", buffer.name,
                buffer.sliced ? "[]\n" : "\n");
    }
  }
  if (const std::optional<Handover>& handover = kernel.handover) {
    StrAppend(&out, "  handover ", Name(handover->split), " bytes ", handover->slot_bytes, " at ",
              handover->address, handover->slots > 1 ? StrCat(" slots ", handover->slots) : "",
              "\n");
  }
  for (Core core : {Core::kCube, Core::kVector}) {
    const std::optional<Body>& body = kernel.body(core);
    if (!body) continue;
    StrAppend(&out, "  ", Name(core));
    BodyPrinter(kernel, *body).AppendBlock(body->statements, 2, out);
    out += "\n";
  }
  out += "}\n";
}

}  // namespace

std::string PrintProgram(const Program& program) {
  std::string text = StrCat("program ", Name(program.chip), "\n");
  for (const Kernel& kernel : program.kernels) AppendKernel(kernel, text);
  return text;
}

std::string PrintStatement(const Kernel& kernel, const Body& body, const Statement& statement) {
  return BodyPrinter(kernel, body).Head(statement);
}

std::string PrintExpr(const Kernel& kernel, const Body& body, const Expr& expr) {
  return BodyPrinter(kernel, body).Text(expr);
}

}  // namespace tilejit::ascend
