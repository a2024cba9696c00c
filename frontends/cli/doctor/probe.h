#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "backends/ascend/program/vocabulary.h"
#include "ir/types/dtype.h"

// Small computations whose results on a card are compared with the fallback's.
namespace tilejit::doctor {

// The values of an operand. All are exact in f32, and in the operand's type.
struct Values {
  enum Kind : uint8_t {
    kWhole,       // At random from `low` to `high`, here and for the next two.
    kQuarters,    // Some of them also times 2,048.
    kFine,        // With all 24 bits in use.
    kCounting,    // From `low`.
    kTransposed,  // The indices that transpose a matrix of this shape.
    kEdges,       // Zeros, subnormals, the largest numbers, infinities and NaN, at random.
  };
  Kind kind = kWhole;
  int64_t low = 0;
  int64_t high = 0;
};

// Dense, and in global memory.
struct Operand {
  ascend::Type type = ascend::Type::kF32;
  std::vector<int64_t> shape;
  Values values;
  bool is_mask = false;  // One bit for each element.
  int64_t offset = 0;    // Of an instruction's, in bytes.
  // The graph takes it in this type, and its values are the bytes.
  std::optional<ir::DType> quantized;

  int64_t count() const;
  int64_t bytes() const { return is_mask ? count() / 8 : count() * ByteSize(type); }
};

struct Probe {
  std::string name;
  std::vector<Operand> inputs;
  // Graph text that ends by defining y from the inputs a, b and c, which are f32 unless quantized.
  std::string graph;
  double tolerance = 0;  // Relative to the value, or to 1 if that is larger.
  Operand result;        // Only of an instruction.
};

// Hand-made kernels for the allow-list, since the compiler uses only some of it.
struct InstructionProbes {
  // Each kernel has the buffers `source` and `result`, of `bytes` each, and runs on one core.
  std::string program;
  std::vector<std::string> kernels;
  int64_t bytes = 0;
  std::vector<Probe> probes;
  std::vector<std::string> untested;  // Entries of the allow-list that no probe uses.
};

// Only the probes whose names hold `only`.
InstructionProbes ProbeInstructions(ascend::Chip chip, const std::string& only);

// Graphs that go wrong if a card breaks one of the assumptions that the documentation lists.
std::vector<Probe> ProbeAssumptions(const std::string& only);

}  // namespace tilejit::doctor
