#include "frontends/files/tensor_binder.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "absl/strings/strip.h"

#include "frontends/files/conversions.h"
#include "ir/support/status.h"
#include "ir/types/dim.h"

namespace tilejit::files {
namespace {

// A config may give each expert a rule of its own. So many are checked to agree.
constexpr int64_t kMaxExpertRules = 1024;

bool IsByExpert(const std::string& name) { return ExpertName(name, 0) != name; }

std::string ModuleOf(const std::string& weight) {
  return std::string(absl::StripSuffix(weight, ".weight"));
}

// "w1.weight" has "w1.weight_scale", and "experts.down_proj", which is no module,
// "experts.down_proj_scale".
std::string PartName(const std::string& weight, absl::string_view part) {
  if (weight.ends_with(".weight")) return absl::StrCat(ModuleOf(weight), ".", part);
  return absl::ConsumePrefix(&part, "weight") ? absl::StrCat(weight, part)
                                              : absl::StrCat(weight, "_", part);
}

// Tools differ in the axes of size 1 that they give the scale of a row or of a whole tensor.
engine::Extents WithoutLastOnes(engine::Extents shape) {
  while (!shape.empty() && shape.back() == 1) shape.pop_back();
  return shape;
}

engine::Extents WithMatrix(engine::Extents shape, int64_t rows, int64_t columns) {
  shape.end()[-2] = rows;
  shape.back() = columns;
  return shape;
}

engine::Extents WithoutLastAxis(engine::Extents shape) {
  shape.pop_back();
  return shape;
}

}  // namespace

bool TensorBinder::Has(const std::string& name) const {
  return store_ != nullptr && store_->Has(ExpertName(name, 0));
}

bool TensorBinder::Holds(const std::string& name) const {
  const std::string parts = ExpertName(PartName(name, ""), 0);
  return Has(name) || (store_ != nullptr && store_->HasNameStartingWith(parts));
}

std::optional<TensorStore::Found> TensorBinder::Read(const std::string& name, size_t rank,
                                                     ir::DType dtype) {
  if (store_ == nullptr || !store_->IsReadable(name)) return std::nullopt;
  const auto found = store_->Find({.name = name, .dtype = dtype, .shape = ir::Shape(rank, 1)});
  mismatch_.Update(found.status());
  return found.value_or(std::nullopt);
}

std::optional<engine::TensorType> TensorBinder::StoredType(const std::string& name) {
  const std::optional<TensorStore::Found> found = Read(name, 1, ir::DType::kF32);
  if (!found) return std::nullopt;
  return engine::TensorType{found->tensor.dtype, found->tensor.shape};
}

void TensorBinder::ForEachPart(const std::string& name, int64_t experts,
                               absl::FunctionRef<void(const std::string&)> visit) {
  const int64_t parts = store_ == nullptr ? 0 : IsByExpert(name) ? experts : 1;
  for (int64_t e = 0; e < parts && mismatch_.ok() && e < kMaxStoredTensors; ++e) {
    visit(ExpertName(name, e));
  }
}

void TensorBinder::Skip(const std::string& name, int64_t experts) {
  ForEachPart(name, experts, [&](const std::string& part) {
    if (store_->Has(part)) taken_.insert(part);
  });
}

// Gives `wanted` the stored type, and the stored shape if that says the same.
void TensorBinder::CheckPart(const std::string& name, const std::string& conversion,
                             std::optional<ir::DType> codes, engine::TensorType& wanted) {
  if (!store_->Has(name) && store_->holds_checkpoint()) {
    missing_.Update(BadInput("it calls for the tensor '", name, "', which the checkpoint lacks"));
  }
  const ir::DType declared = conversion.empty() ? codes.value_or(wanted.dtype) : ir::DType::kF32;
  const std::optional<TensorStore::Found> found = Read(name, wanted.shape.size(), declared);
  if (!found) return;
  absl::StatusOr<engine::TensorType> type =
      engine::TensorType{found->tensor.dtype, found->tensor.shape};
  if (!conversion.empty()) type = TypeAfter(conversion, *type);
  if (!type.ok()) return mismatch_.Update(Prefixed(type.status(), found->origin, ": "));
  const std::string stored =
      absl::StrCat(found->origin, " is ", Describe(type->dtype, type->shape),
                   conversion.empty() ? "" : absl::StrCat(" as ", conversion));
  if (!IsFloat(type->dtype) && type->dtype != codes) {
    mismatch_.Update(Refused(stored, ", which is neither a float nor, with its scales, of the ",
                             "declared quantization; use the config.json that came with it"));
  } else if (type->shape != wanted.shape &&
             (!codes || WithoutLastOnes(type->shape) != WithoutLastOnes(wanted.shape))) {
    mismatch_.Update(BadInput(stored, ", but its settings, or their defaults, call for ",
                              engine::ToString(wanted.shape), "; correct the sizes"));
  }
  wanted = *type;
}

LayerTensor TensorBinder::Take(const std::string& name, const engine::Extents& shape,
                               ir::DType usual, std::optional<ir::DType> codes,
                               const std::string& conversion) {
  const auto part_shape = shape.begin() + IsByExpert(name);
  engine::TensorType part = {usual, {part_shape, shape.end()}};
  Skip(name, shape[0]);
  ForEachPart(name, shape[0],
              [&](const std::string& stored) { CheckPart(stored, conversion, codes, part); });
  part.shape.insert(part.shape.begin(), shape.begin(), part_shape);
  return {conversion.empty() ? name : absl::StrCat(conversion, ":", name), part.dtype, part.shape};
}

LayerTensor TensorBinder::TakeFloat(const std::string& name, const engine::Extents& shape) {
  LayerTensor tensor = Take(name, shape, dtype_);
  tensor.dtype = forced_.value_or(tensor.dtype);
  return tensor;
}

bool TensorBinder::IsDeclaredQuantized(const std::string& name) const {
  const auto declared = quantization_.Of(ExpertName(ModuleOf(name), 0));
  return !declared.ok() || (declared->scheme && !declared->is_exempt);
}

std::optional<WeightScheme> TensorBinder::SchemeOf(const Matrix& matrix) {
  const auto declared_for = [&](int64_t expert) {
    return quantization_.Of(ExpertName(ModuleOf(matrix.name), expert));
  };
  const absl::StatusOr<Quantization::Module> declared = declared_for(0);
  const bool is_stored = Holds(matrix.name);
  if (!is_stored && matrix.usually_plain) return std::nullopt;
  if (!declared.ok()) {
    if (!matrix.usually_plain) mismatch_.Update(declared.status());
    return std::nullopt;
  }
  std::optional<WeightScheme> scheme = declared->scheme;
  const int64_t experts = IsByExpert(matrix.name) ? matrix.shape[0] : 1;
  for (int64_t expert = 1; expert < std::min(experts, kMaxExpertRules); ++expert) {
    const auto other = declared_for(expert);
    if (other.ok() && other->scheme == declared->scheme &&
        (is_stored || other->is_exempt == declared->is_exempt)) {
      continue;
    }
    mismatch_.Update(Refused("'", ExpertName(ModuleOf(matrix.name), expert), "' is not quantized ",
                             "as expert 0 is; use a checkpoint with one format for all the ",
                             "experts of a layer"));
    break;
  }
  if (!scheme) return std::nullopt;
  if (!scheme->other_scale_name.empty() && Has(PartName(matrix.name, scheme->other_scale_name))) {
    scheme->scale.name = scheme->other_scale_name;
  }
  const bool is_quantized =
      is_stored ? Has(PartName(matrix.name, scheme->scale.name)) : !declared->is_exempt;
  return is_quantized ? scheme : std::nullopt;
}

// Whether each group's columns are adjacent. With no tensor to go by, the config says.
bool TensorBinder::IsSorted(const Matrix& matrix, const WeightScheme& scheme) {
  const std::string name = PartName(matrix.name, kColumnGroups);
  if (!Has(name)) return !scheme.in_activation_order;
  const int64_t depth = matrix.shape.back();
  const int64_t group = scheme.block_values == WeightScheme::kWhole ? depth : scheme.block_values;
  bool is_sorted = true;
  Skip(name, matrix.shape[0]);
  ForEachPart(name, matrix.shape[0], [&](const std::string& part) {
    const std::optional<TensorStore::Found> found = Read(part, 1, ir::DType::kI32);
    if (!found) is_sorted &= !scheme.in_activation_order;
    if (!found) return;
    std::vector<int32_t> groups(depth, -1);
    if (found->tensor.dtype == ir::DType::kI32 && found->tensor.shape == engine::Extents{depth}) {
      std::memcpy(groups.data(), found->tensor.data, depth * sizeof(int32_t));
    }
    is_sorted &= std::ranges::is_sorted(groups);
    std::ranges::sort(groups);
    for (int64_t k = 0; k < depth; ++k) {
      if (groups[k] == k / group) continue;
      return mismatch_.Update(BadInput(found->origin, " must be i32[", depth, "] and give each ",
                                       "group ", group, " columns; check the group_size"));
    }
  });
  return is_sorted;
}

// Those that cannot be read count as 0.
bool TensorBinder::HasNoZeroPoints(const std::string& name, const WeightScheme& scheme,
                                   int64_t experts) {
  const std::string& conversion = scheme.zeros->conversion;
  bool has_none = scheme.zeros_are != WeightScheme::Zeros::kUsed;
  ForEachPart(name, experts, [&](const std::string& part) {
    const auto found = has_none ? Read(part, 1, ir::DType::kF32) : std::nullopt;
    if (!found) return;
    const engine::Tensor& stored = found->tensor;
    absl::string_view bytes(static_cast<const char*>(stored.data),
                            ByteCount(stored.dtype, stored.shape));
    const auto converted = conversion.empty() ? Converted() : Convert(conversion, stored);
    if (converted.ok() && !conversion.empty()) {
      bytes = {converted->bytes.data(), converted->bytes.size()};
    }
    const bool is_symmetric = scheme.zeros_are == WeightScheme::Zeros::kSymmetric;
    const char usual = is_symmetric && converted.ok() && !bytes.empty() ? bytes[0] : '\0';
    has_none = bytes.find_first_not_of(usual) == absl::string_view::npos;
  });
  return has_none;
}

void TensorBinder::TakeScales(const Matrix& matrix, const WeightScheme& scheme,
                              Projection& projection) {
  const auto take = [&](const WeightScheme::Part& part, const engine::Extents& shape) {
    const std::string name = PartName(matrix.name, part.name);
    const ir::DType usual = part.dtype.value_or(dtype_);
    std::string conversion = part.conversion;
    if (matrix.transposed && scheme.block_values != WeightScheme::kWhole) conversion = kTransposed;
    const std::optional<engine::TensorType> stored = StoredType(ExpertName(name, 0));
    if (stored && stored->dtype == ir::DType::kI64) conversion = kFloatBits;
    return Take(name, shape, usual, IsFloat(usual) ? ir::DType::kE8M0 : usual, conversion);
  };
  const int64_t rows = matrix.shape.end()[-2], depth = matrix.shape.back();
  const engine::Extents one_each = WithoutLastAxis(WithMatrix(matrix.shape, 1, 1));
  if (scheme.block_rows == WeightScheme::kWhole) {
    projection.tensor_scale = take(scheme.scale, one_each);
    return;
  }
  const int64_t values = scheme.block_values == WeightScheme::kWhole ? depth : scheme.block_values;
  const engine::Extents blocks = WithMatrix(matrix.shape, ir::CeilDiv(rows, scheme.block_rows),
                                            ir::CeilDiv(depth, std::max<int64_t>(values, 1)));
  projection.scale = take(scheme.scale, blocks);
  if (scheme.tensor_scale) projection.tensor_scale = take(*scheme.tensor_scale, one_each);
  projection.tensor_scale_divides = scheme.tensor_scale_divides;
  if (scheme.zeros) {
    const std::string name = PartName(matrix.name, scheme.zeros->name);
    if (HasNoZeroPoints(name, scheme, matrix.shape[0])) {
      Skip(name, matrix.shape[0]);
    } else if (scheme.zeros_are == WeightScheme::Zeros::kMustBeZero) {
      mismatch_.Update(RefuseQuantization("an offset that is not 0, as in '" + name + "',"));
    } else {
      projection.zeros = take(*scheme.zeros, blocks);
    }
  }
  if (projection.zeros || scheme.block_values != WeightScheme::kWhole) {
    projection.scale_block = {scheme.block_rows, values};
  }
}

void TensorBinder::TakeQuantized(const Matrix& matrix, const WeightScheme& scheme,
                                 Projection& projection) {
  std::string conversion = scheme.codes.conversion;
  if (matrix.transposed) {
    if (scheme.codes.dtype != ir::DType::kE4M3 || scheme.block_rows == 1) {
      return mismatch_.Update(RefuseQuantization(
          "quantization of fused experts that are stored [K, N], unless it is FP8 in blocks,"));
    }
    conversion = kTransposed;
  }
  // Only codes that are copied anyway can be sorted.
  if (!scheme.codes.conversion.empty() && !IsSorted(matrix, scheme)) {
    conversion += kSortedSuffix;
    engine::Extents shape = matrix.shape;
    shape.erase(shape.end() - 2);
    projection.order = Take(PartName(matrix.name, kColumnGroups), shape, ir::DType::kI32,
                            ir::DType::kI32, kColumnOrder);
  }
  const std::string name = PartName(matrix.name, scheme.codes.name);
  projection.weight = Take(name, matrix.shape, *scheme.codes.dtype, scheme.codes.dtype, conversion);
  if (IsFloat(projection.weight.dtype)) {
    mismatch_.Update(BadInput("'", name, "' has scales, but is stored as ",
                              Name(projection.weight.dtype), "; remove them if they were applied"));
  }
  TakeScales(matrix, scheme, projection);
  projection.int8_activations = scheme.int8_activations;
  for (const std::string& part : scheme.unread) Skip(PartName(matrix.name, part), matrix.shape[0]);
}

Projection TensorBinder::TakeMatrix(const Matrix& matrix) {
  Projection projection;
  const std::optional<WeightScheme> scheme = SchemeOf(matrix);
  // Some quantizers give every layer a bias.
  const std::string bias = PartName(matrix.name, "bias");
  if (matrix.has_bias || (scheme && Has(bias))) {
    projection.bias = TakeFloat(bias, WithoutLastAxis(matrix.shape));
  }
  if (scheme) {
    Matrix stored = matrix;
    stored.transposed &= !scheme->is_never_transposed;
    TakeQuantized(stored, *scheme, projection);
    return projection;
  }
  const engine::Extents& shape = matrix.shape;
  projection.transposed = matrix.transposed;
  projection.weight = TakeFloat(
      matrix.name, matrix.transposed ? WithMatrix(shape, shape.back(), shape.end()[-2]) : shape);
  return projection;
}

}  // namespace tilejit::files
