// What an adapter implements. Each is one file, built with entry_points.cc into a shared library of
// its own, and only where its peer is installed.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace bench {

#ifdef BENCH_AVX2
inline constexpr bool kHeldToAvx2 = true;
#else
inline constexpr bool kHeldToAvx2 = false;
#endif

struct alignas(64) CacheLine {
  std::byte bytes[64];
};

// A dense tensor. A weight or a cache has several copies, one after another, which take turns.
struct Array {
  const char* name;
  const char* type;  // As graph text spells it.
  std::byte* data;
  int64_t rank;
  int64_t shape[3];  // Of one copy, in values.
  int64_t row_bytes;
  int64_t copies;
  int64_t copy_bytes;

  bool Is(std::string_view other) const { return type == other; }
  int64_t columns() const { return shape[rank - 1]; }
  int64_t rows() const { return rank > 1 ? shape[rank - 2] : 1; }
  int64_t matrices() const { return rank > 2 ? shape[0] : 1; }

  template <typename T = float>
  T* Copy(int64_t copy) const {
    return reinterpret_cast<T*>(data + copy % copies * copy_bytes);
  }
  template <typename T = float>
  T* Row(int64_t row, int64_t copy = 0) const {
    return reinterpret_cast<T*>(Copy<std::byte>(copy) + row * row_bytes);
  }
};

class Arrays {
 public:
  Arrays() = default;
  explicit Arrays(std::span<const Array> arrays) : arrays_(arrays.begin(), arrays.end()) {}

  const Array* Find(std::string_view name) const {
    for (const Array& array : arrays_) {
      if (array.name == name) return &array;
    }
    return nullptr;
  }
  const Array& operator[](std::string_view name) const {
    if (const Array* array = Find(name)) return *array;
    throw std::runtime_error("no array is named " + std::string(name));
  }

 private:
  std::vector<Array> arrays_;
};

enum class Op : int64_t { kExperts, kLinear, kRmsNorm, kSoftmax, kAttention };

struct Layer {
  Op op;
  std::string variant;  // Its meaning is the adapter's.
  std::string graph;
  Arrays weights;

  bool Has(std::string_view word) const { return variant.find(word) != std::string::npos; }
};

// Thrown by an adapter that has no such variant for these weights. It then sits the cell out.
struct Declined {};

// Errors are exceptions.
class Contender {
 public:
  virtual ~Contender() = default;
  // Untimed: compiles, packs and allocates. Between runs only the ids change, by a renaming of the
  // experts.
  virtual void Prepare(const Arrays& batch, int threads) = 0;
  virtual void Run(int64_t copy) = 0;
  virtual int64_t WorkspaceBytes() const { return 0; }
};

// Each adapter defines these two.
std::unique_ptr<Contender> MakeContender(const Layer& layer);
std::string Version();

}  // namespace bench
