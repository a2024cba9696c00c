#pragma once

#include <optional>
#include <set>
#include <string>

#include "absl/status/status.h"

#include "frontends/files/model_quantization.h"
#include "frontends/files/moe_layer.h"
#include "frontends/files/tensor_store.h"

namespace tilejit::files {

// Looks up each tensor that a config calls for, and keeps the first mismatch. Names are whole, with
// "{e}" where each expert has its own tensor. Types are the store's, and where it cannot tell,
// those that the config implies.
class TensorBinder {
 public:
  struct Matrix {
    std::string name;       // Of its float weight.
    engine::Extents shape;  // [.., N, K].
    bool has_bias = false;
    bool transposed = false;
    bool usually_plain = false;  // As a router is, whatever a config fails to list.
  };

  // A null `store` has nothing to say. `forced` replaces the types of the weights.
  TensorBinder(TensorStore* store, const Quantization& quantization, ir::DType dtype,
               std::optional<ir::DType> forced)
      : store_(store),
        quantization_(quantization),
        dtype_(forced.value_or(dtype)),
        forced_(forced) {}

  // Whether the store has the tensor, or for a weight any of those that its module is stored as.
  bool Holds(const std::string& name) const;
  std::optional<engine::TensorType> StoredType(const std::string& name);
  // With no tensor to go by: whether the config quantizes it.
  bool IsDeclaredQuantized(const std::string& name) const;

  // `codes` is the one type besides floats that it may have.
  LayerTensor Take(const std::string& name, const engine::Extents& shape, ir::DType usual,
                   std::optional<ir::DType> codes = std::nullopt,
                   const std::string& conversion = "");
  // Likewise, for a float that `forced` applies to.
  LayerTensor TakeFloat(const std::string& name, const engine::Extents& shape);
  Projection TakeMatrix(const Matrix& matrix);

  const std::set<std::string>& taken() const { return taken_; }
  const absl::Status& mismatch() const { return mismatch_; }
  // Apart, since a tensor under another name would explain it better.
  const absl::Status& missing() const { return missing_; }

 private:
  bool Has(const std::string& name) const;
  std::optional<TensorStore::Found> Read(const std::string& name, size_t rank, ir::DType dtype);
  // Calls `visit` with the name of each expert's tensor, or with the only one.
  void ForEachPart(const std::string& name, int64_t experts,
                   absl::FunctionRef<void(const std::string&)> visit);
  void Skip(const std::string& name, int64_t experts);
  void CheckPart(const std::string& name, const std::string& conversion,
                 std::optional<ir::DType> codes, engine::TensorType& wanted);

  std::optional<WeightScheme> SchemeOf(const Matrix& matrix);
  void TakeQuantized(const Matrix& matrix, const WeightScheme& scheme, Projection& projection);
  void TakeScales(const Matrix& matrix, const WeightScheme& scheme, Projection& projection);
  bool IsSorted(const Matrix& matrix, const WeightScheme& scheme);
  bool HasNoZeroPoints(const std::string& name, const WeightScheme& scheme, int64_t experts);

  TensorStore* store_;
  const Quantization& quantization_;
  const ir::DType dtype_;
  const std::optional<ir::DType> forced_;
  std::set<std::string> taken_;
  absl::Status mismatch_;
  absl::Status missing_;
};

}  // namespace tilejit::files
