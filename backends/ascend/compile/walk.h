#pragma once

#include "absl/functional/function_ref.h"
#include "absl/types/span.h"

#include "backends/ascend/program/program.h"

namespace tilejit::ascend::compile {

// Visits a loop or a branch, then the statements in it.
void ForEachStatement(absl::Span<const Statement> block,
                      absl::FunctionRef<void(const Statement&)> visit);
// How many statements are inside this one, at any depth.
int CountNested(const Statement& statement);

// An instruction has a pipe of its own. Any other statement runs on the scalar pipe.
Pipe PipeOf(Chip chip, const Body& body, const Statement& statement);

// These look at the statement itself, not at those nested in it.
void ForEachTile(const Statement& statement, absl::FunctionRef<void(TileId, bool writes)> visit);
void ForEachGlobal(const Statement& statement, absl::FunctionRef<void(const GlobalView&)> visit);
void ForEachExpr(const Body& body, const Statement& statement,
                 absl::FunctionRef<void(const Expr&)> visit);

}  // namespace tilejit::ascend::compile
