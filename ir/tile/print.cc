#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

#include "ir/support/overloaded.h"
#include "ir/support/print_float.h"
#include "ir/tile/syntax.h"
#include "ir/tile/text.h"

namespace tilejit::ir::tile {
namespace {

std::string Text(Index index) {
  return index.constant() ? absl::StrCat(*index.constant())
                          : absl::StrCat("%", static_cast<int>(*index.value()));
}

// Writes one statement.
class Line {
 public:
  Line(const Module& module, const Kernel& kernel) : module_(module), kernel_(kernel) {}

  std::string Finish() const {
    return results_.empty() ? text_ : absl::StrCat(absl::StrJoin(results_, ", "), " = ", text_);
  }

  void Token(absl::string_view token) {
    if (token.empty()) return;
    const bool joined = text_.empty() || text_.back() == '[' || text_.back() == '(' ||
                        token.find_first_of("[](),") == 0;
    absl::StrAppend(&text_, joined ? "" : " ", token);
  }
  void Define(Value value) { results_.push_back(Text(value)); }
  void DefineTile(Value value) {
    Define(value);
    Token(": " + PrintType(kernel_.type(value)));
  }
  void Use(Index index) { Token(Text(index)); }
  void UseTile(Value value) { Use(value); }
  void Scalar(ScalarOp op) { Token(Info(op).name); }
  void Type(DType dtype) { Token(Name(dtype)); }
  void Entry(int32_t entry) { Use(entry); }
  void Buffer(int index) { Token(kernel_.buffers[index].name); }
  void Symbol(int index) { Token(module_.symbols[index]); }
  void Axis(int axis) { Use(axis); }
  void Literal(const std::variant<Index, float>& value) {
    Token(Match(
        value, [](Index index) { return Text(index); },
        [](float real) { return PrintFloat(real); }));
  }
  void Optional(absl::string_view token, const auto& item, auto each) {
    if (!item) return;
    Token(token);
    each(*item);
  }
  void List(const auto& items, auto each) {
    for (const auto& item : items) {
      if (&item != &items.front()) Token(",");
      each(item);
    }
  }

  void Header(const op::For& loop) {
    Token(absl::StrCat(Text(loop.start), ", ", Text(loop.size), " in ", Text(loop.begin), " to ",
                       Text(loop.end), " step ", loop.step, loop.carries.empty() ? "" : " carry"));
    List(loop.carries, [&](const op::Carry& carry) {
      Define(carry.result);
      Token(absl::StrCat(Text(carry.inside), " = ", Text(carry.init)));
    });
  }

 private:
  const Module& module_;
  const Kernel& kernel_;
  std::vector<std::string> results_;
  std::string text_;
};

void PrintRegion(const Module& module, const Kernel& kernel, const Region& region,
                 const std::string& indent, std::string& out) {
  for (const Op& op : region) {
    Line line(module, kernel);
    line.Token(kOpNames[op.kind.index()]);
    Match(
        op.kind, [&](const op::For& loop) { line.Header(loop); },
        [&](const op::If& branch) { line.Use(branch.condition); },
        [&](const auto& plain) { Syntax(line, plain); });
    const Region* body = BodyOf(op);
    absl::StrAppend(&out, indent, line.Finish(), body ? " {\n" : "\n");
    if (!body) continue;
    PrintRegion(module, kernel, *body, indent + "  ", out);
    if (const auto* loop = op.As<op::For>(); loop && !loop->carries.empty()) {
      Line yield(module, kernel);
      yield.List(loop->carries, [&](const op::Carry& carry) { yield.Use(carry.next); });
      absl::StrAppend(&out, indent, "  yield ", yield.Finish(), "\n");
    }
    absl::StrAppend(&out, indent, "}\n");
  }
}

}  // namespace

std::string PrintType(const TileType& type) {
  const bool full = type.valid_rows == type.rows && type.valid_cols == type.cols;
  return absl::StrCat(
      Name(type.dtype), "[", type.rows, ", ", type.cols, "] ",
      full ? "" : absl::StrCat("valid(", Text(type.valid_rows), ", ", Text(type.valid_cols), ") "),
      kSpaceNames[static_cast<int>(type.space)], " ", kLayoutNames[static_cast<int>(type.layout)]);
}

std::string PrintModule(const Module& module) {
  std::string out = absl::StrCat("tile_ir ", module.target, "\n");
  if (!module.symbols.empty()) {
    absl::StrAppend(&out, "symbols ", absl::StrJoin(module.symbols, ", "), "\n");
  }
  for (const Kernel& kernel : module.kernels) {
    absl::StrAppend(&out, "\nkernel ", kernel.name, " {\n");
    for (const BufferDecl& buffer : kernel.buffers) {
      absl::StrAppend(&out, "  buffer ", buffer.name, ": ", Name(buffer.dtype), " ",
                      kAccessNames[static_cast<int>(buffer.access)],
                      buffer.sliced ? " sliced\n" : "\n");
    }
    for (const GridAxis& axis : kernel.grid) {
      absl::StrAppend(&out, "  grid ", axis.extent.ToString(module.symbols), " step ", axis.step,
                      axis.groups == 0 ? "" : absl::StrCat(" groups ", axis.groups),
                      axis.least_step == 0 ? "" : absl::StrCat(" least ", axis.least_step), "\n");
    }
    PrintRegion(module, kernel, kernel.body, "  ", out);
    out += "}\n";
  }
  return out;
}

}  // namespace tilejit::ir::tile
