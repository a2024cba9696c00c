#pragma once

#include <map>

#include "backends/cpu/weights/field_reader.h"
#include "backends/cpu/weights/weights.h"

namespace tilejit::cpu {

// Decodes as many units of a quantized weight as a vector has lanes, one in each: see WeightRows. A
// packed weight lies in that order already, and any other is transposed in registers.
class ColumnDecoder {
 public:
  // `rows` must outlive this object.
  ColumnDecoder(Emitter& e, const ir::WeightFormat& format, const WeightRows& rows,
                llvm::Value* unit);
  ColumnDecoder(const ColumnDecoder&) = delete;

  // These take the first value of a group of GroupValues, counted from the unit's start.
  // The biased codes of quad number `index` of the group's QuadsOf.
  llvm::Value* Codes(int first, int index, int bias);
  // Calls `use(value, floats)` for each of the group's values, in some order.
  void ForEachValue(int first, absl::FunctionRef<void(int, llvm::Value*)> use);
  ScaleFactors Factors(int first);

 private:
  llvm::Value* LoadPacked(ir::WeightFormat::Word word);
  // Null if that would not pay.
  llvm::Value* LoadPermuted(ir::WeightFormat::Word word);
  llvm::Value* LoadTransposed(ir::WeightFormat::Word word);

  Emitter& e_;
  const ir::WeightFormat& format_;
  const WeightRows& rows_;
  llvm::Value* const unit_;
  const std::vector<Quad> quads_;
  FieldReader reader_;
  std::map<int, llvm::Value*> words_;                  // The loaded words, by their first byte.
  std::map<std::pair<int, int>, llvm::Value*> spans_;  // LoadPermuted's, by lane and first byte.
};

}  // namespace tilejit::cpu
