#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"

#include "backends/backend.h"
#include "tests/support/status_matchers.h"

namespace tilejit::ascend {

inline const std::string kChips[] = {"a2a3", "a5"};

using Words = std::map<std::string, std::string>;

// Replaces each key of `words` by its value, or else each key of `defaults`.
std::string Fill(const std::string& text, Words words, const Words& defaults = {});

// Puts `barrier all` after each instruction that ends in ';', for tests that are not about order.
std::string MakeProgram(const std::string& chip, const std::string& kernel);

template <typename T>
Buffer Over(std::vector<T>& values) {
  return {values.data(), static_cast<int64_t>(values.size() * sizeof(T))};
}

absl::Status Checked(const std::string& program);

// With the checker off.
absl::Status Simulated(const std::string& program, const std::vector<Buffer>& buffers,
                       const std::vector<int64_t>& symbols = {}, int clusters = 1,
                       int64_t* cycles = nullptr);

// With it on.
absl::Status CheckAndRun(const std::string& program, const std::vector<Buffer>& buffers,
                         const std::vector<int64_t>& symbols = {}, int clusters = 1);

inline auto IsRefused(const std::string& text) {
  return test::FailsWith(absl::StatusCode::kUnimplemented, text);
}

inline auto Faults(const std::string& text) {
  return test::FailsWith(absl::StatusCode::kAborted, text);
}

// An i8 matmul of 64 x 64 matrices, with b stored as [n, k].
struct Matrices {
  Matrices();

  std::vector<Buffer> buffers() { return {Over(a), Over(b), Over(bias), Over(c)}; }
  int32_t Expected(int row, int col) const;
  // The columns of c whose first `rows` rows are right, after `times` matmuls and maybe the bias.
  std::vector<int> RightColumns(int rows, int times = 1, bool with_bias = false) const;

  static constexpr int32_t kUntouched = 0x7f7f7f7f;
  std::vector<int8_t> a, b;
  std::vector<int32_t> bias, c;
};

// The layout of the cube's left operand.
inline std::string LeftLayout(const std::string& chip) { return chip == "a5" ? "nz" : "zz"; }

// The parameters of a kernel over Matrices, and statements that leave its operands in `left` and
// `right`, with $M valid rows.
extern const std::string kMatrixParameters;
std::string LoadOperands(const std::string& chip);

// 0, 1, ..., count - 1.
std::vector<int> First(int count);

}  // namespace tilejit::ascend
