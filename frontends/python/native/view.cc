#include "frontends/python/native/view.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <bit>
#include <string>

#include "frontends/python/native/errors.h"

namespace tilejit::python {
namespace {

[[noreturn]] void Reject(const char* name, const std::string& why,
                         tilejit_status status = TILEJIT_BAD_INPUT) {
  Raise(status, "'" + std::string(name) + "'" + why);
}

// Of the fields that DLPack 1 puts before a tensor, nanobind heeds only the read-only flag.
void CheckVersionAndFlags(nb::handle object, const char* name, bool writable) {
  constexpr const char* kCapsuleName = "dltensor_versioned";
  constexpr uint64_t kIsCopied = 2, kIsPadded = 4;
  struct Head {
    uint32_t major, minor;
    void* manager;
    void (*deleter)(Head*);
    uint64_t flags;
  };
  if (!PyCapsule_IsValid(object.ptr(), kCapsuleName)) return;
  const auto& head = *static_cast<const Head*>(PyCapsule_GetPointer(object.ptr(), kCapsuleName));
  if (head.major != 1) {
    Reject(name, " comes in DLPack " + std::to_string(head.major) + "; export it in version 1",
           TILEJIT_REFUSED);
  }
  if (head.flags & kIsPadded) {
    Reject(name, " pads each value to a byte; pack them two to a byte", TILEJIT_REFUSED);
  }
  if (writable && head.flags & kIsCopied) {
    Reject(name, " was exported as a copy; give an output whose own memory can be written");
  }
}

nb::ndarray<nb::ro> Import(nb::handle object, const char* name, bool writable) {
  CheckVersionAndFlags(object, name, writable);
  if (nb::ndarray<> array; writable && nb::try_cast(object, array, /*convert=*/false)) {
    return nb::ndarray<nb::ro>(array);
  }
  if (nb::ndarray<nb::ro> array;
      nb::try_cast(object, array, /*convert=*/false) && array.is_valid()) {
    if (writable) Reject(name, " is read-only; give an output that can be written");
    return array;
  }
  Reject(name, std::string(" is a ") + nb::inst_name(object).c_str() +
                   " that DLPack cannot share; give an array or a tensor of numbers, in native " +
                   "byte order");
}

}  // namespace

View View::Of(nb::handle object, const char* name, bool writable) {
  if (nb::isinstance<View>(object)) return nb::cast<const View&>(object);
  View view;
  const auto& array = view.owners_.emplace_back(Import(object, name, writable));
  if (array.ndim() >= TILEJIT_RANK_CAPACITY) Reject(name, " has too many axes; merge some");
  const nb::dlpack::dltensor described{.data = array.data_handle(),
                                       .device = {array.device_type(), array.device_id()},
                                       .dtype = array.dtype(),
                                       .byte_offset = array.byte_offset()};
  tilejit_tensor tensor;
  if (const tilejit_status status = tilejit_tensor_from_dlpack(&described, &tensor)) {
    Reject(name, std::string(": ") + tilejit_last_error(), status);
  }
  view.data_ = tensor.data;
  view.dtype_ = tensor.dtype;
  view.rank_ = array.ndim();
  std::copy_n(array.shape_ptr(), view.rank_, view.shape_.begin());
  std::copy_n(array.stride_ptr(), view.rank_, view.strides_.begin());
  return view;
}

View View::OnDevice(uintptr_t address, int32_t device, tilejit_dtype dtype,
                    const std::vector<int64_t>& shape, const std::vector<int64_t>& strides,
                    const char* name) {
  if (shape.size() >= TILEJIT_RANK_CAPACITY || strides.size() != shape.size()) {
    Reject(name, " has too many axes; merge some");
  }
  View view;
  view.data_ = std::bit_cast<void*>(address);
  view.device_ = {TILEJIT_DEVICE_ASCEND, device};
  view.dtype_ = dtype;
  view.rank_ = shape.size();
  std::ranges::copy(shape, view.shape_.begin());
  std::ranges::copy(strides, view.strides_.begin());
  return view;
}

View View::Stack(const nb::list& slices, const char* name) {
  if (slices.empty()) Reject(name, " is an empty list; give one tensor for each expert");
  View stack;
  for (const nb::handle object : slices) {
    View slice = Of(object, name, /*writable=*/false);
    if (!slice.slices_.empty()) Reject(name, " is a list of lists; give a list of tensors");
    std::ranges::rotate(slice.shape_, slice.shape_.end() - 1);
    std::ranges::rotate(slice.strides_, slice.strides_.end() - 1);
    slice.shape_[0] = slices.size();
    ++slice.rank_;
    if (stack.slices_.empty()) {
      stack = slice;
    } else if (slice.dtype_ == stack.dtype_ && slice.rank_ == stack.rank_ &&
               slice.shape_ == stack.shape_ && slice.strides_ == stack.strides_ &&
               slice.packing_ == stack.packing_ && slice.device_.kind == stack.device_.kind &&
               slice.device_.index == stack.device_.index) {
      std::ranges::copy(slice.owners_, std::back_inserter(stack.owners_));
    } else {
      Reject(name,
             ": item " + std::to_string(stack.slices_.size()) +
                 " differs from the first in type, shape, strides or device; make them all alike");
    }
    stack.slices_.push_back(slice.data_);
  }
  return stack;
}

View View::As(tilejit_dtype dtype, int64_t values, int64_t items, const char* name) const {
  View view = *this;
  view.dtype_ = dtype;
  if (values == items || rank_ == 0) return view;
  const int last = rank_ - 1;
  bool whole = shape_[last] % items == 0 && (strides_[last] == 1 || shape_[last] <= 1);
  for (int axis = 0; axis < last; ++axis) {
    whole = whole && (strides_[axis] % items == 0 || shape_[axis] <= 1);
    view.strides_[axis] = strides_[axis] / items * values;
  }
  if (!whole) {
    Reject(name, " must have rows of whole, adjacent blocks of " + std::to_string(items) +
                     " bytes; its last axis has " + std::to_string(shape_[last]));
  }
  view.shape_[last] = shape_[last] / items * values;
  view.strides_[last] = 1;
  return view;
}

View View::Packed(uint64_t packing) const {
  View view = *this;
  view.packing_ = packing;
  return view;
}

tilejit_tensor View::tensor() const {
  return {.data = slices_.empty() ? data_ : const_cast<void**>(slices_.data()),
          .dtype = dtype_,
          .rank = rank_,
          .shape = shape_.data(),
          .strides = strides_.data(),
          .device = device_,
          .flags = packing_ | (slices_.empty() ? 0 : TILEJIT_TENSOR_SLICED)};
}

void BindView(nb::module_& module) {
  nb::class_<View>(module, "View")
      .def_static("of", &View::Of)
      .def_static("on_device", &View::OnDevice)
      .def_static("stack", &View::Stack)
      .def("as_type", &View::As)
      .def("packed", &View::Packed)
      .def_prop_ro("dtype", &View::dtype);
  module.def("repack", [](const View& from, const View& to) {
    const tilejit_tensor tensors[] = {from.tensor(), to.tensor()};
    Check(WithoutGil([&] { return tilejit_tensor_repack(&tensors[0], &tensors[1]); }));
  });
  module.def("converted_type", [](const char* layout, const View& from) {
    const tilejit_tensor stored = from.tensor();
    tilejit_tensor_type type;
    Check(tilejit_checkpoint_type(layout, &stored, &type));
    return std::pair(type.dtype, std::vector(type.shape, type.shape + type.rank));
  });
  module.def(
      "convert",
      [](const char* layout, const View& from, const std::optional<View>& order, const View& to) {
        const tilejit_tensor tensors[] = {from.tensor(), (order ? *order : from).tensor(),
                                          to.tensor()};
        Check(WithoutGil([&] {
          return tilejit_checkpoint_convert(layout, &tensors[0], order ? &tensors[1] : nullptr,
                                            &tensors[2]);
        }));
      },
      nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
}

}  // namespace tilejit::python
