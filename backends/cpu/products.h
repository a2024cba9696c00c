#pragma once

#include <map>
#include <utility>

#include "backends/cpu/frame.h"
#include "backends/cpu/microkernels.h"

namespace tilejit::cpu {

// Turns a kernel's mma ops into calls of microkernels. The right operand's layout says which: a
// column-major one is read in place by dot products, and any other is packed into panels.
class ProductWriter {
 public:
  explicit ProductWriter(Frame& frame)
      : frame_(frame), e_(frame.emitter()), microkernels_(e_.module(), e_.isa()) {}

  void Write(const tile::op::Mma& mma);

 private:
  void WriteDots(const tile::op::Mma& mma, WordFormat format, const tile::Address& weights);
  void WritePanels(const tile::op::Mma& mma, WordFormat format);

  void ConvertRows(tile::Value left, WordFormat format, llvm::Value* first, llvm::Value* count,
                   Rows to);
  // The whole left operand in the word format. Products that share it convert it once.
  Rows Converted(tile::Value left, WordFormat format);
  // The left operand where it lies, if that is already the word format.
  std::optional<Rows> InPlace(tile::Value left, WordFormat format);

  // Calls `body(first row, row count)` for each strip of up to `height` rows.
  void ForEachStrip(tile::Index rows, int height,
                    absl::FunctionRef<void(llvm::Value*, llvm::Value*)> body);
  // Calls the microkernel for the strip's row count. Only counts that can occur get one.
  void CallForRows(tile::Index rows, int height, llvm::Value* count, const LlvmValues& arguments,
                   absl::FunctionRef<llvm::Function*(int)> microkernel);

  Frame& frame_;
  Emitter& e_;
  Microkernels microkernels_;
  std::map<std::pair<tile::Value, ir::DType>, Rows> converted_;
};

}  // namespace tilejit::cpu
