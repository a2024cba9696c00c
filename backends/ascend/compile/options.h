#pragma once

namespace tilejit::ascend::compile {

// The defaults are the fastest. The other values are what the benchmark compares them with.
struct Options {
  // A matmul's epilogue runs in its launch, on the vector cores. If not, it is the next launch.
  bool mixed = true;
  // Kernels share a launch, in which the cores wait for each other. If not, each has its own.
  bool merged = true;
  // a2a3 reduces rows of integers by folding. If not, by the vendor's instruction.
  bool folds_rows = true;
  // A float matmul may be summed in parts of K that depend on how many rows it has. If not, a
  // row's bits do not depend on its batch.
  bool splits_sums = true;
};

}  // namespace tilejit::ascend::compile
