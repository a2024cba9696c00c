#include "frontends/text/parse.h"

#include <filesystem>
#include <string>

#include "absl/strings/str_replace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

#include "frontends/text/bounds.h"
#include "ir/graph/print.h"
#include "tests/frontends/sample_files.h"
#include "tests/support/status_matchers.h"

namespace tilejit::text {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::StartsWith;

const std::string kX = "input x: f32[m, n]\n";

// The canonical text, or else the error.
std::string Canonical(const std::string& source) {
  const absl::StatusOr<ir::Graph> graph = ParseGraph(source, "g.tj");
  if (graph.ok()) return ir::PrintGraph(*graph);
  EXPECT_EQ(graph.status().code(), absl::StatusCode::kInvalidArgument);
  return std::string(graph.status().message());
}

std::string Repeat(const std::string& text, int count) {
  std::string result;
  while (count-- > 0) result += text;
  return result;
}

std::vector<std::string> Examples() {
  std::vector<std::string> texts;
  for (const auto& entry : std::filesystem::directory_iterator(TILEJIT_SOURCE_DIR "/examples")) {
    if (entry.path().extension() == ".tj") texts.push_back(test::ReadFile(entry.path()));
  }
  std::ranges::sort(texts);
  EXPECT_GE(texts.size(), 9);
  return texts;
}

TEST(Parse, OperatorsBindAsInPython) {
  EXPECT_EQ(Canonical(kX + "output y = x - x - -x * 2 / x < (x + 1.5)"),
            kX + "v0 = sub(x, x)\nv1 = neg(x)\nv2 = mul(v1, 2)\nv3 = div(v2, x)\nv4 = sub(v0, v3)\n"
                 "v5 = add(x, 1.5)\nv6 = less(v4, v5)\noutput y = v6\n");
  for (const auto& [symbol, op] : {std::pair{"<=", "less_equal"},
                                   {">", "greater"},
                                   {">=", "greater_equal"},
                                   {"==", "equal"},
                                   {"!=", "not_equal"}}) {
    EXPECT_THAT(Canonical(kX + "y = x " + symbol + " 0"),
                HasSubstr(absl::StrCat("v0 = ", op, "(x, 0)")));
  }
}

TEST(Parse, FoldsSizesAndSigns) {
  for (const auto& [written, folded] : {std::pair{"(2 + 3 * 4)", "14"},
                                        {"((n + 1) * (n - 1))", "n*n - 1"},
                                        {"-(2 * n - n)", "-n"},
                                        {"-1e-6", "-1e-06"},
                                        {"--.5", "0.5"},
                                        {"+2.", "2.0"},
                                        {"-0.0", "-0.0"},
                                        {"-inf", "-inf"},
                                        {"nan", "nan"},
                                        {"010", "10"}}) {
    EXPECT_EQ(Canonical(kX + "y = x * " + written), kX + "v0 = mul(x, " + folded + ")\n");
  }
  EXPECT_THAT(Canonical(kX + "y = x * (1 / 2)"), HasSubstr("v0 = div(1, 2)"));
}

TEST(Parse, NamesMayBeReboundAndMayHoldNumbers) {
  EXPECT_EQ(Canonical("k = 4\ninput x: f32[2*k]\nx = exp(x)\nx = x * k\noutput x"),
            "input x: f32[8]\nv0 = exp(x)\nv1 = mul(v0, 4)\noutput x = v1\n");
  EXPECT_EQ(Canonical(kX + "weight = -x\noutput = weight\noutput output, z = output"),
            kX + "v0 = neg(x)\noutput output = v0\noutput z = v0\n");
}

TEST(Parse, AnOutputDefinesItsNameOnlyIfThatIsFree) {
  EXPECT_EQ(Canonical(kX + "output x = -x, y = x, z = y"),
            kX + "v0 = neg(x)\noutput x = v0\noutput y = x\noutput z = x\n");
}

TEST(Parse, AWordWinsOverAValueOfItsName) {
  const std::string text = Canonical(
      kX + "sigmoid = x\nf16 = x\nw, ids = route(sigmoid, k=1, score=sigmoid)\ny = cast(f16, f16)");
  EXPECT_THAT(text, AllOf(HasSubstr("route(x, k=1, score=sigmoid"), HasSubstr("(x, dtype=f16)")));
}

TEST(Parse, KeepsDeclarations) {
  ASSERT_OK_AND_ASSIGN(const ir::Graph graph,
                       ParseGraph("dynamic a, b\n\n  weight w: bf16[a, 2*c + 1, b] from "
                                  R"("x.{e}#\\\"\x41é")",
                                  "g.tj"));
  EXPECT_THAT(graph.dim_names(), testing::ElementsAre("a", "b", "c"));
  EXPECT_TRUE(graph.is_dynamic(0) && graph.is_dynamic(1) && !graph.is_dynamic(2));
  const ir::Graph::Input& w = graph.inputs().at(0);
  EXPECT_TRUE(w.is_weight);
  EXPECT_EQ(w.dtype, ir::DType::kBF16);
  EXPECT_EQ(w.shape.at(1), ir::Dim::Symbol(2) * 2 + 1);
  EXPECT_EQ(w.source, "x.{e}#\\\"Aé");
  EXPECT_EQ(graph.Where(w.place), "g.tj:3:10: ");
}

TEST(Parse, OrdinaryFilesMeanTheSame) {
  const std::string plain =
      "input x: f32[m, n]  # A note.\nw, ids = route(x, k=2, renormalize=true)\n"
      "y = cast(w, bf16)\noutput y, ids\n";
  const auto with = [&](const char* from, const char* to) {
    return absl::StrReplaceAll(plain, {{from, to}});
  };
  std::string little, big;
  for (char c : with("\n", "\r\n")) {
    little += {c, '\0'};
    big += {'\0', c};
  }
  ASSERT_THAT(Canonical(plain), HasSubstr("output ids = v1"));
  for (const std::string& variant :
       {with("\n", "\r\n"), with("\n", "\r"), with("\n", " \n\n  "), with(" ", "\t"),
        with(" ", "\u00A0"), with("ids\n", "ids"), with("ids\n", "ids,\n"), with("note", "n\xF6te"),
        with(", k=2, ", ",  # Why.\r\n  k = 2,\n\n"), with("true)", "True,\n)"), with("n]", "n,]"),
        with("f32", "float32"), with("f32", "F32"), with("bf16", "bfloat16"),
        with("bf16", "\"bf16\""), "\xEF\xBB\xBF" + plain, "\xFF\xFE" + little, "\xFE\xFF" + big}) {
    EXPECT_EQ(Canonical(variant), Canonical(plain)) << variant;
  }
  for (const std::string& unmarked : {little, big}) {
    EXPECT_THAT(ParseGraph(unmarked, "g.tj"),
                test::FailsWith(absl::StatusCode::kInvalidArgument, "it holds zero bytes"));
  }
  for (const char* broken : {"#", "\x3D\xD8"}) {  // Half a unit, and half a surrogate pair.
    EXPECT_THAT(ParseGraph("\xFF\xFE" + little + broken, "g.tj"),
                test::FailsWith(absl::StatusCode::kInvalidArgument, "UTF-16 cannot be decoded"));
  }
}

TEST(Parse, Utf16KeepsCharactersOutsideAscii) {
  const std::u16string source = u"\uFEFFweight w: f32[1] from \"é€😀\"";
  ASSERT_OK_AND_ASSIGN(const ir::Graph graph,
                       ParseGraph(test::Bytes<char16_t>({source.begin(), source.end()}), "g.tj"));
  EXPECT_EQ(graph.inputs().at(0).source, "é€😀");
}

TEST(Parse, ErrorsGiveThePlaceAndTheCause) {
  const struct {
    std::string line, column, message;
  } cases[] = {
      {"y = sofmax(x)", "5", "did you mean 'softmax'?"},
      {"y = csat(x, f16)", "5", "'csat'"},
      {"w, i = route(x, k=1, scor=softmax)", "8", "did you mean 'score'?"},
      {"input gate: f32[n]\ty", "20", "expected the end of the line, found 'y'"},
      {"y = x + xx", "9", "'xx' is not defined; did you mean 'x'?"},
      {"y = relu", "5", "is an op"},
      {"ouput x", "1", "did you mean 'output'?"},
      {"input y: f64[n]", "10", "use f32"},
      {"input y: bf17[n]", "10", "did you mean 'bf16'?"},
      {"input y f32[n]", "9", "expected ':'"},
      {"input y: f32[n / 2]", "14", "not a size"},
      {"input y: f32[x]", "14", "not a size"},
      {"input x: f32[n]", "7", "twice"},
      {"input y: f32[y]", "7", "'y' is a dimension"},
      {"n = x", "1", "'n' is a dimension"},
      {"dynamic x", "9", "'x' is a value"},
      {"inf = x", "1", "is a literal"},
      {"y = topk(x, k=2)", "5", "write 'values, ids = topk(...)'"},
      {"a, b, c = dispatch(x, x, experts=2)", "11", "write 'rows, groups = dispatch(...)'"},
      {"a, b = exp(x)", "8", "gives one result"},
      {"a, b = x", "8", "a call that gives 2 results"},
      {"output y = 3", "8", "not a tensor"},
      {"y = exp((x)\noutput y", "8", "'(' is never closed"},
      {"y = exp(x]", "10", "expected ',' or ')'"},
      {"y = x +", "8", "found the end of the line"},
      {"y = 0 < x < 1", "11", "do not chain"},
      {"y = x ** 2", "7", "no power operator"},
      {"y = x @ x", "7", "matmul"},
      {"y = x[0]", "6", "use slice"},
      {"y = reshape(x, (m, n))", "16", "square brackets"},
      {"y = x * 2n", "9", "malformed number"},
      {"y = x * 1e999", "9", "too large"},
      {"y = x * 99999999999999999999", "9", "below 2^63"},
      {"y = 4294967296 * 4294967296", "16", "overflows"},
      {"weight w: f32[n] from \"a", "23", "does not end"},
      {R"(weight w: f32[n] from "\q")", "23", "escapes"},
      {"weight w: f32[n] from \"é\" ?", "27", "unexpected character '?'"},
  };
  for (const auto& [line, column, message] : cases) {
    EXPECT_THAT(Canonical(kX + line),
                AllOf(StartsWith("g.tj:2:" + column + ": "), HasSubstr(message)))
        << line;
  }
  EXPECT_THAT(Canonical(test::Safetensors({})), HasSubstr("not a text file"));
}

TEST(Parse, RefusesWhatIsPastItsBounds) {
  const auto nested = [](int depth) {
    return kX + "output y = " + Repeat("(", depth) + "x" + Repeat(")", depth);
  };
  EXPECT_THAT(Canonical(nested(kMaxNesting)), HasSubstr("output y = x"));
  for (const std::string& deep :
       {nested(kMaxNesting + 1), nested(100'000), kX + "y = " + Repeat("-", 100'000) + "x",
        kX + "y = " + Repeat("exp([", 50'000) + Repeat("])", 50'000)}) {
    EXPECT_THAT(Canonical(deep), HasSubstr("nests more than 100 deep"));
  }
  EXPECT_THAT(Canonical(std::string(kMaxTextBytes + 1, '#')), HasSubstr("at most 4 MiB"));
  EXPECT_THAT(Canonical(Repeat("a", kMaxWordLength + 1)), HasSubstr("at most 128 characters"));
  EXPECT_THAT(Canonical("y = [" + Repeat("1,", 17) + "]"), HasSubstr("at most 16 items"));
  EXPECT_THAT(Canonical("s = [" + Repeat("1,", 16) + "]\n" + Repeat("t = s\n", 40'000)),
              HasSubstr("1000000 terms in all"));
  for (const char* start : {"s = m + n + 1\n", "s = n\n"}) {
    EXPECT_THAT(Canonical(kX + start + Repeat("s = s * s\n", 60)), HasSubstr("multiplied out"));
  }
}

TEST(Parse, ReadsBackWhatIsPrinted) {
  std::vector<std::string> sources = Examples();
  sources.push_back(R"(dynamic z
                       weight v0: i8[z, 3*a - z, a] from "\x00\xff\"\\"
                       y = where(true, reshape(v0, [-1, z]), -inf) * 1e300 + 5e-324 - z * a
                       output v0 = y, v1 = v0)");
  for (const std::string& source : sources) {
    const std::string printed = Canonical(source);
    ASSERT_THAT(printed, HasSubstr("\noutput "));
    EXPECT_EQ(Canonical(printed), printed);
  }
}

}  // namespace
}  // namespace tilejit::text
