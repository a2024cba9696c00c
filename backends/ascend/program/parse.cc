#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

#include "backends/ascend/program/text.h"
#include "ir/support/scanner.h"
#include "ir/support/status.h"

namespace tilejit::ascend {
namespace {

using absl::StrCat;

// These keep recursion, and products of box sizes, within bounds.
constexpr int kMaxNesting = 32;
constexpr int kMaxExprNodes = 512;
constexpr int64_t kMaxBoxSide = 1 << 20;
constexpr int64_t kMaxSlotBytes = 1 << 20;
constexpr int64_t kMaxSlots = 8;
constexpr int64_t kMaxEvent = 255;

enum class NameKind : uint8_t { kBuffer, kSymbol, kVariable, kTile };

struct Binding {
  NameKind kind;
  int index;
};

template <Named Enum>
Enum Take(Scanner& in) {
  return in.TakeEnum<Enum>(kNames<Enum>);
}

class KernelParser {
 public:
  explicit KernelParser(Scanner& in) : in_(in) {}

  Kernel Parse() && {
    in_.Expect("kernel");
    kernel_.name = std::string(in_.TakeName());
    in_.Expect("{");
    while (in_.Peek() == "symbol" || in_.Peek() == "in" || in_.Peek() == "out") ParseParameter();
    if (in_.TakeIf("window")) ParseWindow();
    if (in_.TakeIf("handover")) kernel_.handover = ParseHandover();
    if (in_.TakeIf("cube")) ParseBody(kernel_.cube.emplace());
    if (in_.TakeIf("vector")) ParseBody(kernel_.vector.emplace());
    if (!kernel_.cube && !kernel_.vector) in_.FailExpecting("symbol, in, out, cube or vector");
    in_.Expect("}");
    return std::move(kernel_);
  }

 private:
  std::string TakeNewName() {
    const absl::string_view word = in_.Peek();
    if (PeekBinding() || ExprKindFromSpelling(word) || FromName<Type>(word)) {
      in_.Fail(StrCat("the name '", word, "' is taken; choose another"));
    }
    return std::string(in_.TakeName());
  }

  void Bind(const std::string& name, NameKind kind, size_t index) {
    names_[name] = {kind, static_cast<int>(index)};
    bound_.push_back(name);
  }

  void UnbindDownTo(size_t count) {
    for (; bound_.size() > count; bound_.pop_back()) names_.erase(bound_.back());
  }

  std::optional<Binding> PeekBinding() const {
    const auto found = names_.find(std::string_view(in_.Peek().data(), in_.Peek().size()));
    return found == names_.end() ? std::nullopt : std::optional(found->second);
  }

  std::optional<int> PeekName(NameKind kind) const {
    const std::optional<Binding> binding = PeekBinding();
    return binding && binding->kind == kind ? std::optional(binding->index) : std::nullopt;
  }

  int TakeName(NameKind kind, absl::string_view what) {
    const std::optional<int> index = PeekName(kind);
    if (!index) in_.FailExpecting(StrCat(what, " that is in scope"));
    in_.Take();
    return index.value_or(0);
  }

  TileId TakeTile() { return static_cast<TileId>(TakeName(NameKind::kTile, "a tile")); }

  int64_t TakeInRange(int64_t lowest, int64_t highest) {
    const int64_t value = in_.TakeInteger();
    if (value >= lowest && value <= highest) return value;
    in_.Fail(StrCat(value, " is out of range; give a number from ", lowest, " to ", highest));
    return lowest;
  }

  bool ok() const { return in_.status().ok(); }

  void ParseParameter() {
    const absl::string_view keyword = in_.Take();
    const std::string name = TakeNewName();
    if (keyword == "symbol") {
      Bind(name, NameKind::kSymbol, kernel_.symbols.size());
      kernel_.symbols.push_back(name);
      return;
    }
    const bool sliced = in_.TakeIf("[");
    if (sliced) in_.Expect("]");
    Bind(name, NameKind::kBuffer, kernel_.buffers.size());
    kernel_.buffers.push_back({name, keyword == "out", sliced});
  }

  void ParseWindow() {
    const std::string name = TakeNewName();
    Bind(name, NameKind::kBuffer, kernel_.buffers.size());
    kernel_.buffers.push_back({.name = name, .written = true, .sliced = true, .window = true});
  }

  Handover ParseHandover() {
    Handover handover{.split = Take<Split>(in_)};
    in_.Expect("bytes");
    handover.slot_bytes = TakeInRange(1, kMaxSlotBytes);
    in_.Expect("at");
    handover.address = TakeInRange(0, kMaxSymbol);
    if (in_.TakeIf("slots")) handover.slots = static_cast<int>(TakeInRange(1, kMaxSlots));
    return handover;
  }

  void ParseBody(Body& body) {
    body_ = &body;
    body.statements = ParseBlock();
  }

  Expr ParseExpr() {
    expr_nodes_ = 0;
    return ParseInfix(1);
  }

  Expr ParseInfix(int lowest_precedence) {
    Expr left = ParsePrimary();
    while (true) {
      const bool swapped = in_.Peek() == ">" || in_.Peek() == ">=";
      const std::optional<Expr::Kind> kind =
          swapped ? (in_.Peek() == ">" ? Expr::kLess : Expr::kLessEqual)
                  : ExprKindFromSpelling(in_.Peek());
      if (!kind || SyntaxOf(*kind).precedence < lowest_precedence) return left;
      in_.Take();
      Expr right = ParseInfix(SyntaxOf(*kind).precedence + 1);
      if (swapped) std::swap(left, right);
      left = Expr::Binary(*kind, std::move(left), std::move(right));
    }
  }

  Expr ParsePrimary() {
    if (++expr_nodes_ > kMaxExprNodes) in_.Fail("the expression is too long; split it with let");
    if (in_.TakeIf("(")) {
      Expr inner = ParseInfix(1);
      in_.Expect(")");
      return inner;
    }
    const absl::string_view word = in_.Peek();
    if (word == "-" || (!word.empty() && absl::ascii_isdigit(word[0]))) return in_.TakeInteger();
    if (const std::optional<Expr::Kind> kind = ExprKindFromSpelling(word);
        kind && SyntaxOf(*kind).precedence == 0) {
      in_.Take();
      return SyntaxOf(*kind).arity == 0 ? Expr::Leaf(*kind) : ParseCall(*kind);
    }
    const bool symbol = PeekName(NameKind::kSymbol).has_value();
    return Expr::Leaf(symbol ? Expr::kSymbol : Expr::kVariable,
                      TakeName(symbol ? NameKind::kSymbol : NameKind::kVariable, "a scalar"));
  }

  Expr ParseCall(Expr::Kind kind) {
    Expr operands[3];
    for (int i = 0; i < SyntaxOf(kind).arity; ++i) {
      in_.Expect(i == 0 ? "(" : ",");
      operands[i] = ParseInfix(1);
    }
    in_.Expect(")");
    auto& [a, b, c] = operands;
    return kind == Expr::kSelect ? Expr::Select(std::move(a), std::move(b), std::move(c))
                                 : Expr::Binary(kind, std::move(a), std::move(b));
  }

  Expr ParseExprBetween(absl::string_view open, absl::string_view close) {
    in_.Expect(open);
    Expr expr = ParseExpr();
    in_.Expect(close);
    return expr;
  }

  // Up to the offset, and the sign after it.
  GlobalView ParseViewStart(absl::string_view close) {
    GlobalView view{.type = Take<Type>(in_)};
    view.buffer = TakeName(NameKind::kBuffer, "a buffer");
    if (ok() && kernel_.buffers[view.buffer].sliced) view.slice = ParseExprBetween("[", "]");
    view.offset = ParseExprBetween("(", close);
    return view;
  }

  GlobalView ParseView() {
    GlobalView view = ParseViewStart(",");
    view.stride = ParseExpr();
    in_.Expect(")");
    for (Layout layout : {Layout::kDN, Layout::kZN, Layout::kNZ}) {
      if (view.layout == Layout::kND && in_.TakeIf(Name(layout))) view.layout = layout;
    }
    return view;
  }

  Place ParsePlace() {
    if (FromName<Type>(in_.Peek())) return ParseViewStart(")");
    return TileElement{TakeTile(), ParseExprBetween("(", ")")};
  }

  Operand ParseOperand(Role role, const Instruction& so_far) {
    switch (role) {
      case Role::kResult:
      case Role::kSource:
      case Role::kScratch:
        return TakeTile();
      case Role::kGlobal:
        return ParseView();
      case Role::kScalar:
        if (ok() && IsFloat(DataType(*body_, so_far))) return in_.TakeFloat();
        break;
      case Role::kIndex:
        break;
      case Role::kComparison:
        return Take<Comparison>(in_);
      case Role::kRounding:
        return Take<Rounding>(in_);
      case Role::kSaturation:
        return Take<Saturation>(in_);
    }
    return ParseExpr();
  }

  Instruction ParseInstruction() {
    const std::optional<Op> op = OpFromName(in_.Peek());
    if (!op) in_.FailExpecting("a statement, an instruction or '}'");
    if (op && Info(*op).form == Form::kHandover && !kernel_.handover) {
      in_.Fail("the kernel declares no handover");
    }
    in_.Take();
    Instruction instruction{op.value_or(Op{})};
    for (Role role : Info(instruction.op).roles) {
      if (!instruction.operands.empty()) in_.Expect(",");
      instruction.operands.push_back(ParseOperand(role, instruction));
    }
    return instruction;
  }

  DeclareTile ParseTile() {
    Tile tile{.name = TakeNewName()};
    in_.Expect(":");
    tile.space = Take<Space>(in_);
    tile.type = Take<Type>(in_);
    in_.Expect("[");
    tile.valid_rows = tile.rows = TakeInRange(1, kMaxBoxSide);
    in_.Expect(",");
    tile.valid_cols = tile.cols = TakeInRange(1, kMaxBoxSide);
    in_.Expect("]");
    tile.layout = Take<Layout>(in_);
    if (in_.TakeIf("valid")) {
      tile.valid_rows = ParseExprBetween("[", ",");
      tile.valid_cols = ParseExpr();
      in_.Expect("]");
    }
    tile.compact = in_.TakeIf("compact");
    if (in_.TakeIf("in")) tile.owner = TakeOwner(tile.space);
    in_.Expect("at");
    tile.address = tile.owner ? ParseExpr() : TakeInRange(0, kMaxSymbol);
    Bind(tile.name, NameKind::kTile, body_->tiles.size());
    body_->tiles.push_back(std::move(tile));
    return {static_cast<TileId>(body_->tiles.size() - 1)};
  }

  TileId TakeOwner(Space space) {
    if (const std::optional<int> index = PeekName(NameKind::kTile)) {
      const Tile& owner = body_->tiles[*index];
      if (owner.owner) in_.Fail(StrCat(owner.name, " is itself a view; name its owner"));
      if (owner.space != space) in_.Fail("a view must be in its owner's buffer");
    }
    return TakeTile();
  }

  // Parses `name =`. The variable comes into scope at Declare, after its first value.
  std::string TakeDefinedName() {
    std::string name = TakeNewName();
    in_.Expect("=");
    return name;
  }

  VariableId Declare(const std::string& name, bool is_mutable = false) {
    Bind(name, NameKind::kVariable, body_->variables.size());
    body_->variables.push_back({name, is_mutable});
    return static_cast<VariableId>(body_->variables.size() - 1);
  }

  Let ParseLet(bool is_mutable) {
    const std::string name = TakeDefinedName();
    Expr value = ParseExpr();
    return {Declare(name, is_mutable), std::move(value)};
  }

  Assign ParseAssign() {
    const std::optional<int> index = PeekName(NameKind::kVariable);
    if (index && !body_->variables[*index].is_mutable) {
      in_.Fail(StrCat(in_.Peek(), " cannot change; declare it with var"));
    }
    const auto variable = static_cast<VariableId>(TakeName(NameKind::kVariable, "a variable"));
    in_.Expect("=");
    return {variable, ParseExpr()};
  }

  Read ParseRead() {
    const std::string name = TakeDefinedName();
    Place place = ParsePlace();
    return {Declare(name), std::move(place)};
  }

  Write ParseWrite() {
    Place place = ParsePlace();
    in_.Expect("=");
    return {std::move(place), ParseExpr()};
  }

  For ParseFor() {
    const std::string name = TakeDefinedName();
    For loop{.begin = ParseExpr()};
    in_.Expect("to");
    loop.end = ParseExpr();
    loop.step = in_.TakeIf("step") ? ParseExpr() : 1;
    const size_t outside = bound_.size();
    loop.index = Declare(name);
    loop.body = ParseBlock();
    UnbindDownTo(outside);
    return loop;
  }

  If ParseIf() {
    If branch{ParseExpr(), ParseBlock()};
    if (in_.TakeIf("else")) branch.otherwise = ParseBlock();
    return branch;
  }

  Flag ParseFlag() {
    Flag flag{.from = Take<Pipe>(in_)};
    in_.Expect(",");
    flag.to = Take<Pipe>(in_);
    in_.Expect(",");
    flag.event = static_cast<int>(TakeInRange(0, kMaxEvent));
    return flag;
  }

  Expr ParseExprAfter(absl::string_view word) {
    in_.Expect(word);
    return ParseExpr();
  }

  Await ParseAwait() {
    Await await{ParseViewStart(")"), ParseExprAfter(">="), ParseExprAfter("from"),
                ParseExprAfter("within")};
    in_.Expect("else");
    await.report = ParseViewStart(")");
    return await;
  }

  decltype(Statement::what) ParseStatement() {
    if (in_.TakeIf("tile")) return ParseTile();
    if (in_.TakeIf("let")) return ParseLet(/*is_mutable=*/false);
    if (in_.TakeIf("var")) return ParseLet(/*is_mutable=*/true);
    if (in_.TakeIf("set")) return ParseAssign();
    if (in_.TakeIf("for")) return ParseFor();
    if (in_.TakeIf("if")) return ParseIf();
    if (in_.TakeIf("read")) return ParseRead();
    if (in_.TakeIf("write")) return ParseWrite();
    if (in_.TakeIf("flush")) return Flush{};
    if (in_.TakeIf("set_flag")) return SetFlag{ParseFlag()};
    if (in_.TakeIf("wait_flag")) return WaitFlag{ParseFlag()};
    if (in_.TakeIf("barrier")) return in_.TakeIf("all") ? Barrier{} : Barrier{Take<Pipe>(in_)};
    if (in_.TakeIf("sync_all")) return SyncAll{};
    if (in_.TakeIf("notify")) return Notify{ParseViewStart(")"), ParseExprAfter("=")};
    if (in_.TakeIf("await")) return ParseAwait();
    return ParseInstruction();
  }

  Block ParseBlock() {
    if (++nesting_ > kMaxNesting) in_.Fail(StrCat("blocks nest more than ", kMaxNesting, " deep"));
    const size_t outside = bound_.size();
    Block block;
    in_.Expect("{");
    while (ok() && !in_.TakeIf("}")) {
      in_.CountStatement();
      const int line = in_.line();
      block.push_back({ParseStatement(), line});
    }
    UnbindDownTo(outside);
    --nesting_;
    return block;
  }

  Scanner& in_;
  Kernel kernel_;
  Body* body_ = nullptr;
  std::map<std::string, Binding, std::less<>> names_;
  std::vector<std::string> bound_;  // The keys of names_, oldest first.
  int nesting_ = 0;
  int expr_nodes_ = 0;
};

}  // namespace

absl::StatusOr<Program> ParseProgram(absl::string_view text, absl::string_view file) {
  Scanner in(text, file);
  in.Expect("program");
  Program program{.chip = Take<Chip>(in)};
  while (!in.Peek().empty()) program.kernels.push_back(KernelParser(in).Parse());
  TJ_RETURN_IF_ERROR(in.status());
  return program;
}

}  // namespace tilejit::ascend
