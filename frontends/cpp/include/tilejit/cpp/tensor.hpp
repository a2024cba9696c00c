#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <type_traits>
#include <utility>

#include "tilejit/tilejit.h"

namespace tilejit {

enum class DType : tilejit_dtype {};
inline constexpr DType f32{TILEJIT_F32};
inline constexpr DType f16{TILEJIT_F16};
inline constexpr DType bf16{TILEJIT_BF16};
inline constexpr DType i8{TILEJIT_I8};
inline constexpr DType i16{TILEJIT_I16};
inline constexpr DType i32{TILEJIT_I32};
inline constexpr DType i64{TILEJIT_I64};
inline constexpr DType u8{TILEJIT_U8};
inline constexpr DType boolean{TILEJIT_BOOL};
// Generated: the quantized types, by ./dev generate.
inline constexpr DType q8_0{TILEJIT_Q8_0};
inline constexpr DType q4_0{TILEJIT_Q4_0};
inline constexpr DType q4_k{TILEJIT_Q4_K};
inline constexpr DType mxfp4{TILEJIT_MXFP4};
inline constexpr DType i4{TILEJIT_I4};
inline constexpr DType e2m1{TILEJIT_E2M1};
inline constexpr DType e4m3{TILEJIT_E4M3};
inline constexpr DType e8m0{TILEJIT_E8M0};
inline constexpr DType q4_1{TILEJIT_Q4_1};
inline constexpr DType q5_0{TILEJIT_Q5_0};
inline constexpr DType q5_1{TILEJIT_Q5_1};
inline constexpr DType q2_k{TILEJIT_Q2_K};
inline constexpr DType q3_k{TILEJIT_Q3_K};
inline constexpr DType q5_k{TILEJIT_Q5_K};
inline constexpr DType q6_k{TILEJIT_Q6_K};
inline constexpr DType iq4_nl{TILEJIT_IQ4_NL};
inline constexpr DType iq4_xs{TILEJIT_IQ4_XS};
inline constexpr DType iq2_xxs{TILEJIT_IQ2_XXS};
inline constexpr DType iq2_xs{TILEJIT_IQ2_XS};
inline constexpr DType iq2_s{TILEJIT_IQ2_S};
inline constexpr DType iq3_xxs{TILEJIT_IQ3_XXS};
inline constexpr DType iq3_s{TILEJIT_IQ3_S};
inline constexpr DType iq1_s{TILEJIT_IQ1_S};
inline constexpr DType iq1_m{TILEJIT_IQ1_M};
inline constexpr DType tq1_0{TILEJIT_TQ1_0};
inline constexpr DType tq2_0{TILEJIT_TQ2_0};
inline constexpr DType nvfp4{TILEJIT_NVFP4};
inline constexpr DType q1_0{TILEJIT_Q1_0};
inline constexpr DType q2_0{TILEJIT_Q2_0};
// End of generated lines.

// For parameters only: a view of a list in braces, an array or a contiguous container.
template <typename T>
class List {
 public:
  List() = default;
  List(std::initializer_list<T> items) : List(items.begin(), items.size()) {}
  List(const T* items, size_t size) : items_(items), size_(size) {}
  template <typename Range, typename = std::enable_if_t<std::is_convertible_v<
                                decltype(std::data(std::declval<const Range&>())), const T*>>>
  List(const Range& items) : List(std::data(items), std::size(items)) {}

  size_t size() const { return size_; }
  const T& operator[](size_t index) const { return items_[index]; }

 private:
  const T* items_ = nullptr;
  size_t size_ = 0;
};

// A view of your memory, with its own copy of the shape and strides. See tilejit_tensor.
class Tensor {
 public:
  Tensor(const void* data, DType dtype, List<int64_t> shape)
      : data_(data), dtype_(dtype), shape_(shape) {}
  Tensor(const float* data, List<int64_t> shape) : Tensor(data, f32, shape) {}
  Tensor(const int8_t* data, List<int64_t> shape) : Tensor(data, i8, shape) {}
  Tensor(const int16_t* data, List<int64_t> shape) : Tensor(data, i16, shape) {}
  Tensor(const int32_t* data, List<int64_t> shape) : Tensor(data, i32, shape) {}
  Tensor(const int64_t* data, List<int64_t> shape) : Tensor(data, i64, shape) {}
  Tensor(const bool* data, List<int64_t> shape) : Tensor(data, boolean, shape) {}
  // Of a type that Function::infer gave.
  Tensor(const void* data, const tilejit_tensor_type& type)
      : Tensor(data, DType{type.dtype}, List<int64_t>(type.shape, type.rank)) {}
  // Of a view such as tilejit_tensor_from_dlpack gives.
  Tensor(const tilejit_tensor& view)
      : Tensor(view.data, DType{view.dtype}, ListOf(view.shape, view.rank)) {
    strides_ = Axes(ListOf(view.strides, view.rank));
    device_ = view.device;
    flags_ = view.flags;
  }

  // An input with one pointer for each index of its first axis, such as one for each expert.
  static Tensor sliced(const void* const* slices, DType dtype, List<int64_t> shape) {
    Tensor tensor(slices, dtype, shape);
    tensor.flags_ = TILEJIT_TENSOR_SLICED;
    return tensor;
  }
  // One for each axis, in elements.
  [[nodiscard]] Tensor with_strides(List<int64_t> strides) const {
    Tensor tensor = *this;
    tensor.strides_ = Axes(strides);
    return tensor;
  }
  // Says that the memory is in this order, as Function::packing gives it, or unpacked if that is 0.
  [[nodiscard]] Tensor packed(uint64_t packing) const {
    Tensor tensor = *this;
    tensor.flags_ = (flags_ & TILEJIT_TENSOR_SLICED) | packing;
    return tensor;
  }
  [[nodiscard]] Tensor on(tilejit_device device) const {
    Tensor tensor = *this;
    tensor.device_ = device;
    return tensor;
  }

  bool has_stride_per_axis() const { return strides_.count == 0 || strides_.count == shape_.count; }
  // Points into this object.
  tilejit_tensor view() const {
    return {const_cast<void*>(data_),
            static_cast<tilejit_dtype>(dtype_),
            shape_.count,
            shape_.values,
            strides_.count == 0 ? nullptr : strides_.values,
            device_,
            flags_};
  }

 private:
  // A list that is too long keeps its true count, which the library rejects before it reads on.
  struct Axes {
    explicit Axes(List<int64_t> list) : count(static_cast<int32_t>(list.size())) {
      for (size_t i = 0; i < list.size() && i < std::size(values); ++i) values[i] = list[i];
    }

    int32_t count;
    int64_t values[TILEJIT_RANK_CAPACITY] = {};
  };

  static List<int64_t> ListOf(const int64_t* values, int32_t rank) {
    return {values, values != nullptr && rank > 0 ? static_cast<size_t>(rank) : 0};
  }

  const void* data_;
  DType dtype_;
  Axes shape_;
  Axes strides_{List<int64_t>()};
  tilejit_device device_ = {TILEJIT_DEVICE_HOST, 0};
  uint64_t flags_ = 0;
};

}  // namespace tilejit
