#include "tests/conformance/harness/memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <new>

#include "tests/conformance/reference/blocks.h"

namespace tilejit::conformance {
namespace {

using ir::DType;
using reference::Array;
using reference::FormatOf;

// The bytes of a quantized type stay together in their rows, and its gaps are whole blocks.
reference::Shape StridesOf(DType dtype, const reference::Shape& shape, Layout layout) {
  const reference::Block* block = reference::BlockOf(dtype);
  if (block && (layout == Layout::kScattered || layout == Layout::kColumnMajor)) {
    layout = Layout::kPadded;
  }
  const int gap = 3 * (block ? block->bytes : 1);
  const int rank = shape.size();
  const bool gaps = layout == Layout::kPadded || layout == Layout::kScattered;
  reference::Shape strides(rank);
  int64_t stride = layout == Layout::kScattered ? 2 : 1;
  for (int i = 0; i < rank; ++i) {
    const int axis = layout == Layout::kColumnMajor ? i : rank - 1 - i;
    strides[axis] = stride;
    stride = stride * shape[axis] + (gaps ? gap : 0);
  }
  return strides;
}

}  // namespace

GuardedBytes::GuardedBytes(int64_t size) {
  const int64_t page = getpagesize();
  const int64_t usable = (size + page - 1) / page * page;
  void* const start = mmap(nullptr, usable + page, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw std::bad_alloc();
  mapping_ = {static_cast<std::byte*>(start), [=](void* memory) { munmap(memory, usable + page); }};
  if (mprotect(mapping_.get() + usable, page, PROT_NONE) != 0) throw std::bad_alloc();
  bytes_ = absl::MakeSpan(mapping_.get() + usable - size, size);
}

void GuardedBytes::MakeReadOnly() const {
  mprotect(mapping_.get(), bytes_.end() - mapping_.get(), PROT_READ);
}

StoredTensor::StoredTensor(DType dtype, const reference::Shape& shape, Layout layout)
    : dtype_(dtype),
      shape_(shape),
      strides_(StridesOf(dtype, shape, layout)),
      sliced_(layout == Layout::kSliced && shape.size() >= 2) {
  if (sliced_) strides_[0] = 0;
  int64_t reach = 1;
  for (int axis = 0; axis < shape.size(); ++axis) reach += (shape[axis] - 1) * strides_[axis];
  if (reference::Count(shape) == 0) reach = 0;
  // Blocks end on a page boundary, so one spare byte makes every address odd.
  const int64_t bytes = reach * element_bytes() + (layout == Layout::kScattered);
  for (int64_t block = 0; block < (sliced_ ? shape[0] : 1); ++block) {
    std::ranges::fill(blocks_.emplace_back(bytes).bytes(), poison());
    bases_.push_back(blocks_.back().bytes().data());
  }
}

void StoredTensor::Write(const Array& array, bool varies_true) const {
  const std::vector<std::byte*> addresses = ElementAddresses();
  for (int64_t i = 0; i < addresses.size(); ++i) {
    uint64_t bits = reference::ToBits(array.dtype, array.data[i]);
    if (array.dtype == DType::kBool && varies_true) bits <<= i % 8;
    std::memcpy(addresses[i], &bits, element_bytes());
  }
}

StoredTensor StoredTensor::Input(const Array& array, Layout layout) {
  StoredTensor tensor(array.dtype, array.shape, layout);
  tensor.Write(array, /*varies_true=*/true);
  for (const GuardedBytes& block : tensor.blocks_) block.MakeReadOnly();
  return tensor;
}

StoredTensor StoredTensor::InPlace(const Array& array, Layout layout) {
  StoredTensor tensor = Output({array.dtype, {array.shape.begin(), array.shape.end()}}, layout);
  tensor.Write(array, /*varies_true=*/false);
  tensor.original_.assign(tensor.blocks_[0].bytes().begin(), tensor.blocks_[0].bytes().end());
  return tensor;
}

StoredTensor StoredTensor::Output(const engine::TensorType& type, Layout layout) {
  return StoredTensor(type.dtype, {type.shape.begin(), type.shape.end()},
                      layout == Layout::kSliced ? Layout::kPadded : layout);
}

engine::Tensor StoredTensor::view() const {
  engine::Tensor view{.dtype = dtype_,
                      .shape = {shape_.begin(), shape_.end()},
                      .data = sliced_ ? static_cast<const void*>(bases_.data()) : bases_[0],
                      .strides = {strides_.begin(), strides_.end()},
                      .sliced = sliced_};
  if (const reference::Block* block = reference::BlockOf(dtype_)) {
    const auto in_values = [&](int64_t bytes) { return bytes / block->bytes * block->values; };
    view.shape.back() = in_values(view.shape.back());
    std::transform(view.strides.begin(), view.strides.end() - 1, view.strides.begin(), in_values);
  }
  return view;
}

Array StoredTensor::Read() const {
  Array array{dtype_, shape_};
  for (const std::byte* address : ElementAddresses()) {
    uint64_t bits = 0;
    std::memcpy(&bits, address, element_bytes());
    array.data.push_back(reference::FromBits(dtype_, bits));
  }
  return array;
}

bool StoredTensor::GapsUntouched() const {
  const std::vector<std::byte*> addresses = ElementAddresses();
  int64_t in_gaps = PoisonBytes();
  for (const std::byte* address : addresses) {
    in_gaps -= std::count(address, address + element_bytes(), poison());
  }
  return in_gaps == blocks_[0].bytes().size() - addresses.size() * element_bytes();
}

bool StoredTensor::Untouched() const {
  return original_.empty() ? PoisonBytes() == blocks_[0].bytes().size()
                           : std::ranges::equal(original_, blocks_[0].bytes());
}

std::byte StoredTensor::poison() const {
  return FormatOf(dtype_).is_float() ? std::byte{0xFF} : std::byte{0x7F};
}

int64_t StoredTensor::PoisonBytes() const {
  return std::ranges::count(blocks_[0].bytes(), poison());
}

std::vector<std::byte*> StoredTensor::ElementAddresses() const {
  std::vector<std::byte*> addresses = bases_;
  for (int axis = sliced_; axis < shape_.size(); ++axis) {
    std::vector<std::byte*> finer;
    for (std::byte* first : addresses) {
      for (int64_t i = 0; i < shape_[axis]; ++i) {
        finer.push_back(first + i * strides_[axis] * element_bytes());
      }
    }
    addresses = std::move(finer);
  }
  return addresses;
}

}  // namespace tilejit::conformance
