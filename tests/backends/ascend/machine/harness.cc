#include "tests/backends/ascend/machine/harness.h"

#include <numeric>
#include <random>

#include "absl/strings/str_replace.h"

#include "backends/ascend/check/check.h"
#include "backends/ascend/program/text.h"
#include "backends/ascend/sim/simulator.h"
#include "ir/support/status.h"

namespace tilejit::ascend {

std::string Fill(const std::string& text, Words words, const Words& defaults) {
  words.insert(defaults.begin(), defaults.end());
  // Twice, since a replacement may use other words.
  return absl::StrReplaceAll(absl::StrReplaceAll(text, words), words);
}

std::string MakeProgram(const std::string& chip, const std::string& kernel) {
  return "program " + chip + " kernel k { " + Fill(kernel, {{";", " barrier all "}}) + " }";
}

absl::Status Checked(const std::string& program) { return CheckProgramText(program, "p"); }

absl::Status Simulated(const std::string& program, const std::vector<Buffer>& buffers,
                       const std::vector<int64_t>& symbols, int clusters, int64_t* cycles) {
  TJ_ASSIGN_OR_RETURN(const Program parsed, ParseProgram(program, "p"));
  return Simulate(parsed, {.tasks = 1, .buffers = buffers, .symbols = symbols, .cycles = cycles},
                  {.clusters = clusters, .max_statements = 100000, .max_cycles = 1000000});
}

absl::Status CheckAndRun(const std::string& program, const std::vector<Buffer>& buffers,
                         const std::vector<int64_t>& symbols, int clusters) {
  TJ_RETURN_IF_ERROR(Checked(program));
  return Simulated(program, buffers, symbols, clusters);
}

Matrices::Matrices() : a(64 * 64), b(64 * 64), bias(64), c(64 * 64, kUntouched) {
  std::mt19937 random(1);
  for (int8_t& value : a) value = static_cast<int8_t>(random());
  for (int8_t& value : b) value = static_cast<int8_t>(random());
  std::iota(bias.begin(), bias.end(), 1000);
}

int32_t Matrices::Expected(int row, int col) const {
  return std::inner_product(&a[row * 64], &a[row * 64] + 64, &b[col * 64], 0);
}

std::vector<int> Matrices::RightColumns(int rows, int times, bool with_bias) const {
  std::vector<int> columns;
  for (int col = 0; col < 64; ++col) {
    bool right = true;
    for (int row = 0; row < rows; ++row) {
      right &= c[row * 64 + col] == times * Expected(row, col) + (with_bias ? bias[col] : 0);
    }
    if (right) columns.push_back(col);
  }
  return columns;
}

const std::string kMatrixParameters = "symbol n in a in b in bias out c\n";

std::string LoadOperands(const std::string& chip) {
  return Fill(R"(
    tile a1: l1 i8[64, 64] nz valid [$M, 64] at 0
    tile b1: l1 i8[64, 64] zn at 4096
    tile left: left i8[64, 64] $LEFT valid [$M, 64] compact at 0
    tile right: right i8[64, 64] zn at 0
    load a1, i8 a(0, 64);
    load b1, i8 b(0, 64) dn;
    move left, a1;
    move right, b1;
  )",
              {{"$LEFT", LeftLayout(chip)}});
}

std::vector<int> First(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace tilejit::ascend
