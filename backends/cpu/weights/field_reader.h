#pragma once

#include <array>
#include <functional>
#include <map>
#include <vector>

#include "backends/cpu/weights/weights.h"

namespace tilejit::cpu {

// Four values of a block whose codes make the bytes of one word.
using Quad = std::array<int, 4>;

// The first `values` of a block, in the quads that take the fewest instructions to extract. The
// same pattern holds for each further so many values.
std::vector<Quad> QuadsOf(const ir::WeightFormat& format, int values);
// The same quads, so many values on.
std::vector<Quad> Shifted(std::vector<Quad> quads, int values);

// Turns a format's description into vector code. Each lane reads a block: all the same one, at
// different values, or each its own, at the same value. The loader alone knows which.
class FieldReader {
 public:
  // For each lane, the word of its block that starts at the given byte, as an i32. The bits above a
  // short word may be anything.
  using Loader = std::function<llvm::Value*(const std::vector<int>& first_bytes)>;

  FieldReader(Emitter& e, const ir::WeightFormat& format, Loader load)
      : e_(e), format_(format), load_(std::move(load)) {}

  // Where each lane reads its own block: looks up all of a unit's entries in a large grid at once.
  void LookUpGrid();

  // A word for each quad. Its bytes are the integer codes plus `bias`; or, if the codes are floats,
  // their bits.
  llvm::Value* Codes(const std::vector<Quad>& quads, int bias);
  // The block's own scale and minimum for each value. They are null if it has none.
  ScaleFactors Factors(const std::vector<int>& values);

 private:
  // Where some bits of each lane lie.
  struct Place {
    std::vector<int> word;  // Its first byte.
    std::vector<int> bit;   // Within it.
  };

  Place Locate(const ir::BitPlane& plane, const std::vector<int>& values) const;
  llvm::Value* Extract(llvm::Value* words, std::vector<int> from_bits, int to_bit, uint32_t mask);
  llvm::Value* SetBits(llvm::Value* codes, llvm::Value* words, const std::vector<Quad>& from_bits,
                       int to_bit);
  llvm::Value* Read(const ir::BitField& field, const std::vector<int>& values);
  llvm::Value* Product(const std::vector<ir::Number>& numbers, const std::vector<int>& values);
  llvm::Value* AddPlane(llvm::Value* codes, const ir::BitPlane& plane,
                        const std::vector<Quad>& quads, int to_bit);
  llvm::Value* AddDigits(llvm::Value* codes, const ir::Number::Part& part,
                         const std::vector<Quad>& quads, int to_bit);
  llvm::Value* Entry(const ir::Number::Part& part, const std::vector<int>& values);
  llvm::Value* Trits(const ir::Number::Part& part, const std::vector<Quad>& quads);
  // What `compute` gave when it was last called for this field at the same bits.
  llvm::Value* Once(const ir::BitField& field, const std::vector<int>& values,
                    absl::FunctionRef<llvm::Value*()> compute);

  Emitter& e_;
  const ir::WeightFormat& format_;
  Loader load_;
  std::map<std::pair<const ir::BitField*, std::vector<int>>, llvm::Value*> known_;
  llvm::Value* grid_entries_ = nullptr;  // What LookUpGrid found, in the order of the values.
};

// From the bytes that FieldReader::Codes gives with no bias, each extended to an i32, to f32.
// Integer codes have yet to be multiplied by their unit, which WithUnit puts into the scale.
llvm::Value* CodesToFloats(Emitter& e, const ir::WeightFormat& format, llvm::Value* extended_bytes);
ScaleFactors WithUnit(Emitter& e, const ir::WeightFormat& format, ScaleFactors factors, int lanes);

}  // namespace tilejit::cpu
