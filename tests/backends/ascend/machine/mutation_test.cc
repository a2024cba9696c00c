// Breaks generated programs at random. No mutant may give a wrong result without a report.

#include <iostream>
#include <set>

#include "absl/strings/str_format.h"

#include "backends/ascend/ascend_backend.h"
#include "backends/ascend/check/check.h"
#include "backends/ascend/program/text.h"
#include "backends/ascend/sim/simulator.h"
#include "frontends/text/parse.h"
#include "ir/graph/specialize.h"
#include "ir/support/status.h"
#include "tests/backends/ascend/machine/harness.h"
#include "tests/backends/ascend/machine/mutate.h"

namespace tilejit::ascend {
namespace {

constexpr int64_t kTokens = 21;
constexpr int kTriesOfEachKind = 48;

// Each has one dimension, which is dynamic.
constexpr const char* kGraphs[] = {
    "input x: i32[tokens, 40]\n output y = row_sum(x)",
    "input x: i16[tokens, 65]\n input d: i16[tokens, 65]\n output y = x / d",
    "input x: bf16[tokens, 70]\n output y = softmax(x)",
    "input x: f32[tokens, 48]\n q, scale = quantize(rms_norm(x))\n output q, scale",
    "input x: i8[tokens, 600]\n weight w: i8[40, 600]\n output y = relu(linear(x, w) - 900)",
    "input x: f16[tokens, 72]\n weight w: f16[72, 48]\n output y = silu(matmul(x, w))",
    R"(input x: bf16[tokens, 320]
       weight w: e2m1[24, 320]
       weight s: e8m0[24, 10]
       output y = linear(x, w, w_scale=s, block=[1, 32], mx=true))",
    R"(input x: bf16[tokens, 32]
       weight router: bf16[4, 32]
       weight up: bf16[4, 48, 32]
       weights, ids = route(linear(x, router), k=2, score=softmax, renormalize=true)
       rows, groups = dispatch(x, ids, experts=4)
       output y = combine(linear(rows, up, groups=groups), groups, weights))",
};

using Bytes = std::vector<uint8_t>;

int64_t BytesOf(const ir::Parameter& tensor) {
  int64_t bytes = ir::ByteSize(tensor.dtype);
  for (const ir::Dim& size : tensor.shape) bytes *= size.Evaluate({kTokens});
  return bytes;
}

// Any bits make an integer, and a float between 1/8 and 2 of either sign once its exponent is set.
Bytes RandomTensor(const ir::Parameter& tensor, std::mt19937& random) {
  Bytes bytes(BytesOf(tensor));
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
  // Scales that are alike, or one group would hide the others.
  for (uint8_t& byte : bytes) byte = tensor.name == "s" ? 126 + byte % 4 : byte;
  const int size = ir::ByteSize(tensor.dtype);
  for (size_t top = size - 1; ir::IsFloat(tensor.dtype) && top < bytes.size(); top += size) {
    bytes[top] = (bytes[top] & 0xbf) | (tensor.dtype == ir::DType::kF16 ? 0x30 : 0x3e);
  }
  return bytes;
}

// A compiled graph with its inputs.
struct Original {
  ir::PrimitiveGraph graph;
  ir::Plan plan;
  Program program;
  std::vector<Bytes> inputs;
};

absl::StatusOr<Original> Compile(const std::string& chip, const std::string& text,
                                 std::mt19937& random) {
  Original original;
  TJ_ASSIGN_OR_RETURN(const ir::Graph graph, text::ParseGraph("dynamic tokens\n" + text, "graph"));
  TJ_ASSIGN_OR_RETURN(original.graph, ir::Specialize(graph, {{{true, ir::SizeClass(kTokens)}}}));
  TJ_ASSIGN_OR_RETURN(const std::unique_ptr<Backend> backend, MakeBackend(chip, 0));
  TJ_ASSIGN_OR_RETURN(const Compiled compiled, backend->Compile(original.graph, {}));
  original.plan = compiled.plan;
  TJ_ASSIGN_OR_RETURN(original.program, ParseProgram(compiled.code, "original"));
  for (const ir::Parameter& input : original.graph.inputs) {
    original.inputs.push_back(RandomTensor(input, random));
  }
  return original;
}

// Runs `program` in the original's place with the checker off, and returns the outputs.
absl::StatusOr<std::vector<Bytes>> Outputs(const Original& original, const Program& program) {
  const int64_t symbols[] = {kTokens};
  std::vector<Bytes> memory[3] = {original.inputs};  // By BufferRef::Kind.
  for (const ir::Parameter& output : original.graph.outputs) {
    memory[ir::BufferRef::kOutput].emplace_back(BytesOf(output), 0xff);
  }
  for (const ir::Plan::Temporary& temporary : original.plan.temporaries) {
    memory[ir::BufferRef::kTemporary].emplace_back(temporary.bytes.Evaluate(symbols), 0xff);
  }
  for (int kernel = 0; kernel < original.plan.launches.size(); ++kernel) {
    const ir::Plan::Launch& launch = original.plan.launches[kernel];
    std::vector<Buffer> buffers;
    for (const auto& [kind, index] : launch.buffers) buffers.push_back(Over(memory[kind][index]));
    TJ_RETURN_IF_ERROR(
        Simulate(program, {kernel, launch.TaskCount(symbols), buffers, symbols}, {.clusters = 2}));
  }
  return memory[ir::BufferRef::kOutput];
}

struct Tally {
  int mutants = 0;
  int refused = 0;       // By the checker.
  int faulted = 0;       // In the simulator, with the checker off.
  int only_faulted = 0;  // And accepted by the checker.
  int harmless = 0;      // Accepted, and right.
};

void Judge(const Original& original, const std::vector<Bytes>& expected, const std::string& text,
           Tally& tally) {
  // A swapped type may leave a float where an integer belongs, which is no program at all.
  const absl::StatusOr<Program> mutant = ParseProgram(text, "mutant");
  if (!mutant.ok()) return;
  const bool accepted = CheckProgram(*mutant, "mutant").ok();
  const absl::StatusOr<std::vector<Bytes>> outputs = Outputs(original, *mutant);
  ++tally.mutants;
  tally.refused += !accepted;
  tally.faulted += !outputs.ok();
  if (!accepted) return;
  if (outputs.ok()) {
    ++tally.harmless;
    EXPECT_TRUE(*outputs == expected) << "a wrong result went unreported:\n" << text;
  } else {
    ++tally.only_faulted;
    // What happens on chip is the checker's to prove.
    EXPECT_THAT(std::string(outputs.status().message()),
                testing::Not(testing::ContainsRegex("(race on|out of bounds: bytes .* of) "
                                                    "(ub|l1|left|right|acc)[:,]|deadlock|hang")));
  }
}

TEST(Mutation, NoMutantIsWrongUnreported) {
  std::mt19937 random(3);
  Tally tallies[kCount<Mutation>];
  for (const std::string& chip : kChips) {
    for (const char* graph : kGraphs) {
      SCOPED_TRACE(chip + ": " + graph);
      ASSERT_OK_AND_ASSIGN(const Original original, Compile(chip, graph, random));
      ASSERT_OK_AND_ASSIGN(const std::vector<Bytes> expected, Outputs(original, original.program));
      std::set<std::string> seen;
      for (int i = 0; i < kCount<Mutation> * kTriesOfEachKind; ++i) {
        const int kind = i / kTriesOfEachKind;
        const std::optional<Program> mutant =
            Mutate(original.program, static_cast<Mutation>(kind), random);
        if (!mutant) continue;
        const auto [text, fresh] = seen.insert(PrintProgram(*mutant));
        if (fresh) Judge(original, expected, *text, tallies[kind]);
      }
    }
  }
  int total = 0;
  std::cout << "| Mutation | Mutants | Checker | Simulator | Simulator alone | Harmless |\n";
  for (int kind = 0; kind < kCount<Mutation>; ++kind) {
    const Tally& tally = tallies[kind];
    std::cout << absl::StreamFormat("| %s | %d | %d | %d | %d | %d |\n", kNames<Mutation>[kind],
                                    tally.mutants, tally.refused, tally.faulted, tally.only_faulted,
                                    tally.harmless);
    EXPECT_GT(tally.refused, 0);
    EXPECT_GT(tally.faulted, 0);
    total += tally.mutants;
  }
  EXPECT_GE(total, 1000);
}

}  // namespace
}  // namespace tilejit::ascend
