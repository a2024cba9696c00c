#pragma once

#include <nanobind/ndarray.h>

#include <array>
#include <cstdint>
#include <vector>

#include "frontends/python/native/module.h"
#include "tilejit/tilejit.h"

namespace tilejit::python {

// A tensor of Python's, whose memory it keeps alive. `name` is for messages.
class View {
 public:
  // Of another View, a DLPack capsule, or whatever can give one.
  static View Of(nb::handle object, const char* name, bool writable);
  // Memory of an Ascend card, which the caller keeps alive.
  static View OnDevice(uintptr_t address, int32_t device, tilejit_dtype dtype,
                       const std::vector<int64_t>& shape, const std::vector<int64_t>& strides,
                       const char* name);
  // One slice for each index of a new first axis.
  static View Stack(const nb::list& slices, const char* name);

  // Takes each `items` of the last axis as `values` of another type.
  View As(tilejit_dtype dtype, int64_t values, int64_t items, const char* name) const;
  View Packed(uint64_t packing) const;

  tilejit_dtype dtype() const { return dtype_; }
  // Points into this object.
  tilejit_tensor tensor() const;

 private:
  using Axes = std::array<int64_t, TILEJIT_RANK_CAPACITY>;

  std::vector<nb::ndarray<nb::ro>> owners_;
  std::vector<void*> slices_;
  void* data_ = nullptr;
  tilejit_dtype dtype_ = 0;
  int32_t rank_ = 0;
  Axes shape_ = {};
  Axes strides_ = {};
  tilejit_device device_ = {};
  uint64_t packing_ = 0;
};

}  // namespace tilejit::python
