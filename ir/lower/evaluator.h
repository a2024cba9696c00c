#pragma once

#include <map>
#include <vector>

#include "ir/lower/context.h"
#include "ir/lower/domain.h"
#include "ir/lower/fusion.h"

namespace tilejit::ir {

inline Dim RowWidth(const Node& node) { return node.shape.empty() ? 1 : node.shape.back(); }

// A tile that holds what a reduction by `op` gives for no elements.
tile::Value ReductionIdentity(tile::KernelBuilder& out, ScalarOp op, const tile::TileType& type);

// Computes a group's nodes as tiles, on demand, for one task's rows and some columns. A tile keeps
// size 1 along an axis on which its node does not vary. Reductions and matmuls are left to the
// kernel's skeleton, which hands their results back with Define.
class Evaluator {
 public:
  // Spreads the domain's outer axes over the grid.
  Evaluator(LaunchBuilder& out, const FusionGroup& group, const Domain& domain);

  const tile::Piece& rows() const { return rows_; }
  void set_rows(const tile::Piece& rows) { rows_ = rows; }
  // For a domain whose rows are the group's last axis. Forgets the tiles that vary along that.
  void MoveToRow(tile::Index row);
  // Gives each of `rows` a run of the tiles' rows: `run` indices of the last outer axis, from the
  // task's own on. Tiles that were computed before are forgotten.
  void SetRowsInRuns(const tile::Piece& rows, int64_t run);

  void Define(NodeId id, const tile::Piece& cols, tile::Value tile) { tiles_[id] = {cols, tile}; }
  tile::Value Evaluate(NodeId id, const tile::Piece& cols);
  // The node over all of the rows and `cols`.
  tile::Value EvaluateFull(NodeId id, const tile::Piece& cols);
  void Store(const FusionGroup::Store& store, const tile::Piece& cols);
  void Store(const FusionGroup::Store& store, const tile::Piece& cols, tile::Value tile,
             std::optional<tile::Index> adds = std::nullopt);

  // The address of the task's rows of an aligned placement, from the column `cols.start` on.
  tile::Address Locate(const Placement& placement, const tile::Piece& cols, tile::Access access);
  // The task's matrix of a matmul's weight, or of its scales or zero points, with K along the rows.
  tile::Address LocateMatrix(NodeId weight);

 private:
  struct Known {
    tile::Piece cols;
    tile::Value tile;
  };

  tile::Value Compute(const Node& node, const tile::Piece& cols);
  tile::Value ComputeMap(const Node& node, const tile::Piece& cols);
  tile::Value Fill(const Node& constant, tile::TileType type);
  tile::Value Load(const Placement& from, DType dtype, const tile::Piece& cols,
                   std::optional<tile::Value> ids = std::nullopt, const Dim& id_stride = 0,
                   std::optional<tile::Index> id_limit = std::nullopt);

  LaunchBuilder& out_;
  LoweringContext& context_;
  const FusionGroup& group_;
  const Domain& domain_;
  std::vector<tile::Index> outer_;
  tile::Piece rows_;
  int64_t run_ = 1;
  std::map<NodeId, Known> tiles_;  // The latest tile of each node.
};

}  // namespace tilejit::ir
