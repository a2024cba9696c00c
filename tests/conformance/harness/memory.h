#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/types/span.h"

#include "engine/tensor.h"
#include "tests/conformance/reference/array.h"

namespace tilejit::conformance {

// Fresh pages, and after them one that faults when touched. They cost nothing until they are used.
class GuardedBytes {
 public:
  explicit GuardedBytes(int64_t size);

  absl::Span<std::byte> bytes() const { return bytes_; }
  void MakeReadOnly() const;

 private:
  std::shared_ptr<std::byte> mapping_;
  absl::Span<std::byte> bytes_;
};

enum class Layout : uint8_t {
  kDense,
  kPadded,       // A gap after each row and each matrix.
  kSliced,       // Each index of the first axis in pages of its own. Outputs are padded instead.
  kScattered,    // A gap after each element too, and all of them at odd addresses.
  kColumnMajor,  // The first axis runs fastest.
};
inline constexpr int kLayouts = 5;

// A tensor in memory that is hostile to sloppy code: it ends at a guard page, and every gap holds
// poison, which is NaN for floats and 0x7F bytes otherwise.
class StoredTensor {
 public:
  // Read-only. True is stored as any byte but 0.
  static StoredTensor Input(const reference::Array& array, Layout layout);
  // An input that is also an output.
  static StoredTensor InPlace(const reference::Array& array, Layout layout);
  // The elements are poisoned too.
  static StoredTensor Output(const engine::TensorType& type, Layout layout);

  engine::Tensor view() const;
  reference::Array Read() const;
  bool GapsUntouched() const;
  bool Untouched() const;

 private:
  StoredTensor(ir::DType dtype, const reference::Shape& shape, Layout layout);

  void Write(const reference::Array& array, bool varies_true) const;
  int element_bytes() const { return reference::FormatOf(dtype_).bits / 8; }
  std::byte poison() const;
  int64_t PoisonBytes() const;
  // In row-major order.
  std::vector<std::byte*> ElementAddresses() const;

  ir::DType dtype_;
  reference::Shape shape_;
  reference::Shape strides_;
  bool sliced_;
  std::vector<GuardedBytes> blocks_;
  std::vector<std::byte*> bases_;    // One for each block.
  std::vector<std::byte> original_;  // The bytes that InPlace left.
};

}  // namespace tilejit::conformance
