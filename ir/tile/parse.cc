#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"

#include "ir/support/overloaded.h"
#include "ir/support/scanner.h"
#include "ir/tile/syntax.h"
#include "ir/tile/text.h"

namespace tilejit::ir::tile {
namespace {

constexpr int kMaxNesting = 64;
constexpr int kMaxFactors = 1024;

template <size_t... I>
Op OpOfKind(size_t kind, std::index_sequence<I...>) {
  Op op;
  ((kind == I ? void(op.kind.emplace<I>()) : void()), ...);
  return op;
}

class Parser {
 public:
  Parser(absl::string_view text, absl::string_view file) : in_(text, file, "%.") {}

  absl::StatusOr<Module> Run() && {
    in_.Expect("tile_ir");
    module_.target = std::string(in_.TakeName("a target"));
    if (in_.TakeIf("symbols")) {
      List(module_.symbols, [&](std::string& name) { name = std::string(in_.TakeName()); });
    }
    while (!in_.Peek().empty()) ParseKernel();
    if (!in_.status().ok()) return in_.status();
    return std::move(module_);
  }

  // What syntax.h asks of an Io.
  void Token(absl::string_view token) { in_.Expect(token); }
  void Define(Value& value) { value = Bind(NextResult(), std::nullopt); }
  void DefineTile(Value& value) {
    in_.Expect(":");
    const TileType type = ParseType();
    value = Bind(NextResult(), type);
  }
  void Use(Index& index) {
    index = absl::StartsWith(in_.Peek(), "%") ? Index(TakeValue()) : Index(in_.TakeInteger());
  }
  void UseTile(Value& value) { value = TakeValue(); }
  void Scalar(ScalarOp& op) {
    const std::optional<ScalarOp> parsed = ParseScalarOp(in_.Peek());
    if (!parsed) in_.FailExpecting("an op");
    in_.Take();
    op = parsed.value_or(ScalarOp::kAdd);
  }
  void Type(DType& dtype) { dtype = TakeDType(); }
  void Entry(int32_t& entry) { entry = static_cast<int32_t>(in_.TakeInteger()); }
  void Buffer(int& index) { index = TakeOneOf(kernel_.buffers, "a buffer", &BufferDecl::name); }
  void Symbol(int& index) { index = TakeOneOf(module_.symbols, "a symbol"); }
  void Axis(int& axis) { axis = std::clamp<int64_t>(in_.TakeInteger(), -1, kernel_.grid.size()); }
  void Literal(std::variant<Index, float>& value) {
    Scanner ahead = in_;
    ahead.TakeIf("-");
    const absl::string_view word = ahead.Peek();
    if (!absl::StartsWith(word, "%") && word.find_first_of(".en") != absl::string_view::npos) {
      value = in_.TakeFloat();
    } else {
      Use(value.emplace<Index>());
    }
  }
  void Optional(absl::string_view token, auto& item, auto each) {
    if (in_.TakeIf(token)) each(item.emplace());
  }
  void List(auto& items, auto each) {
    do {
      each(items.emplace_back());
    } while (in_.TakeIf(","));
  }

 private:
  template <typename Items, typename Name = std::identity>
  int TakeOneOf(const Items& items, absl::string_view what, Name name = {}) {
    const auto found = std::ranges::find_if(
        items, [&](const auto& item) { return std::invoke(name, item) == in_.Peek(); });
    if (found == items.end()) in_.FailExpecting(what);
    in_.Take();
    return found == items.end() ? 0 : found - items.begin();
  }

  DType TakeDType() {
    const std::optional<DType> dtype = ParseDType(in_.Peek());
    if (!dtype) in_.FailExpecting("a type");
    in_.Take();
    return dtype.value_or(DType::kF32);
  }

  absl::string_view TakeValueName() {
    if (in_.Peek().size() < 2 || in_.Peek()[0] != '%') in_.FailExpecting("a value, such as %1");
    return in_.Take();
  }

  Value TakeValue() {
    const auto found = values_.find(in_.Peek());
    if (found == values_.end()) in_.FailExpecting("a value that is already defined");
    in_.Take();
    return found == values_.end() ? Value{} : found->second;
  }

  Value Bind(absl::string_view name, std::optional<TileType> type) {
    const auto value = static_cast<Value>(kernel_.values.size());
    kernel_.values.push_back(type);
    if (!values_.emplace(name, value).second) in_.Fail(absl::StrCat(name, " is defined twice"));
    return value;
  }

  absl::string_view NextResult() {
    if (results_.empty()) {
      in_.Fail("the statement before this names too few results");
      return {};
    }
    const absl::string_view name = results_.front();
    results_.erase(results_.begin());
    return name;
  }

  TileType ParseType() {
    TileType type{TakeDType()};
    in_.Expect("[");
    type.valid_rows = type.rows = in_.TakeInteger();
    in_.Expect(",");
    type.valid_cols = type.cols = in_.TakeInteger();
    in_.Expect("]");
    if (in_.TakeIf("valid")) {
      in_.Expect("(");
      Use(type.valid_rows);
      in_.Expect(",");
      Use(type.valid_cols);
      in_.Expect(")");
    }
    type.space = in_.TakeEnum<Space>(kSpaceNames);
    type.layout = in_.TakeEnum<Layout>(kLayoutNames);
    return type;
  }

  Dim ParseFactor() {
    const int sign = in_.TakeIf("-") ? -1 : 1;
    const auto symbol = std::ranges::find(module_.symbols, std::string(in_.Peek()));
    if (symbol == module_.symbols.end()) return Dim(in_.TakeInteger()) * sign;
    in_.Take();
    return Dim::Symbol(symbol - module_.symbols.begin()) * sign;
  }

  Dim ParseDim() {
    Dim sum;
    Dim term = 1;
    for (int factors = 0; factors < kMaxFactors; ++factors) {
      term = term * ParseFactor();
      if (in_.TakeIf("*")) continue;
      sum = sum + term;
      if (in_.Peek() != "+" && in_.Peek() != "-") return sum;
      term = in_.Take() == "+" ? 1 : -1;
    }
    in_.Fail(absl::StrCat("a size may have at most ", kMaxFactors, " factors"));
    return sum;
  }

  void ParseKernel() {
    kernel_ = {};
    values_.clear();
    in_.Expect("kernel");
    kernel_.name = std::string(in_.TakeName());
    in_.Expect("{");
    while (in_.TakeIf("buffer")) {
      BufferDecl& buffer = kernel_.buffers.emplace_back();
      buffer.name = std::string(in_.TakeName());
      in_.Expect(":");
      buffer.dtype = TakeDType();
      buffer.access = in_.TakeEnum<Access>(kAccessNames);
      buffer.sliced = in_.TakeIf("sliced");
    }
    while (in_.TakeIf("grid")) {
      GridAxis& axis = kernel_.grid.emplace_back(GridAxis{ParseDim()});
      in_.Expect("step");
      axis.step = in_.TakeInteger();
      if (in_.TakeIf("groups")) axis.groups = in_.TakeInteger();
      if (in_.TakeIf("least")) axis.least_step = in_.TakeInteger();
    }
    kernel_.body = ParseRegion(0);
    in_.Expect("}");
    module_.kernels.push_back(std::move(kernel_));
  }

  Region ParseRegion(int depth) {
    if (depth > kMaxNesting) in_.Fail(absl::StrCat("loops nest more than ", kMaxNesting, " deep"));
    Region region;
    while (!in_.Peek().empty() && in_.Peek() != "}" && in_.Peek() != "yield") {
      region.push_back(ParseOp(depth));
    }
    return region;
  }

  Op ParseOp(int depth) {
    in_.CountStatement();
    const int line = in_.line();
    results_.clear();
    if (absl::StartsWith(in_.Peek(), "%")) {
      List(results_, [&](absl::string_view& name) { name = TakeValueName(); });
      in_.Expect("=");
    }
    Op op{op::Arith{}};
    if (const auto name = std::ranges::find(kOpNames, in_.Peek()); name != kOpNames.end()) {
      in_.Take();
      op = OpOfKind(name - kOpNames.begin(), std::make_index_sequence<kOpNames.size()>());
    }
    op.line = line;
    Match(
        op.kind, [&](op::For& loop) { ParseLoop(loop, depth); },
        [&](op::If& branch) {
          if (!results_.empty()) in_.Fail("an if has no results");
          Use(branch.condition);
          in_.Expect("{");
          branch.body = ParseRegion(depth + 1);
          in_.Expect("}");
        },
        [&](auto& plain) { Syntax(*this, plain); });
    if (!results_.empty()) in_.Fail("the statement before this names too many results");
    return op;
  }

  void ParseLoop(op::For& loop, int depth) {
    std::vector<absl::string_view> results = std::exchange(results_, {});
    const auto type_of = [&](Value value) {
      return in_.status().ok() ? kernel_.values[static_cast<int>(value)] : std::nullopt;
    };
    loop.start = Bind(TakeValueName(), std::nullopt);
    in_.Expect(",");
    loop.size = Bind(TakeValueName(), std::nullopt);
    in_.Expect("in");
    Use(loop.begin);
    in_.Expect("to");
    Use(loop.end);
    in_.Expect("step");
    loop.step = in_.TakeInteger();
    if (in_.TakeIf("carry")) {
      List(loop.carries, [&](op::Carry& carry) {
        const absl::string_view name = TakeValueName();
        in_.Expect("=");
        carry.init = TakeValue();
        carry.inside = Bind(name, type_of(carry.init));
      });
    }
    in_.Expect("{");
    loop.body = ParseRegion(depth + 1);
    results_ = std::move(results);
    for (op::Carry& carry : loop.carries) {
      in_.Expect(&carry == &loop.carries.front() ? "yield" : ",");
      carry.next = TakeValue();
      carry.result = Bind(NextResult(), type_of(carry.init));
    }
    in_.Expect("}");
  }

  Scanner in_;
  Module module_;
  Kernel kernel_;
  std::map<absl::string_view, Value> values_;
  std::vector<absl::string_view> results_;  // Of the current statement, not yet bound.
};

}  // namespace

absl::StatusOr<Module> ParseModule(absl::string_view text, absl::string_view file) {
  return Parser(text, file).Run();
}

}  // namespace tilejit::ir::tile
