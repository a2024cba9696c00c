#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

#include "backends/ascend/program/program.h"

// The text of a program: what people read and write, and what the cache keeps.
//
//   program a2a3
//
//   kernel twice {
//     symbol rows
//     in x
//     out y
//     vector {
//       for row = block * 32 to rows step blocks * 32 {
//         tile t: ub f32[32, 8] nd valid [min(rows - row, 32), 8] at 0
//         load t, f32 x(row * 8, 8)
//         set_flag mte2, v, 0
//         wait_flag mte2, v, 0
//         mul_scalar t, t, 2
//         barrier all
//         store f32 y(row * 8, 8), t
//         barrier all
//       }
//     }
//   }
namespace tilejit::ascend {

std::string PrintProgram(const Program& program);

// The result is well formed: names are in scope, operands fit their roles, and statements know
// their lines. The checker and the simulator rely on that, so a program that was built in memory
// reaches them through its text.
absl::StatusOr<Program> ParseProgram(absl::string_view text, absl::string_view file);

// For messages. A statement with a body gives its first line alone.
std::string PrintStatement(const Kernel& kernel, const Body& body, const Statement& statement);
std::string PrintExpr(const Kernel& kernel, const Body& body, const Expr& expr);

}  // namespace tilejit::ascend
