#include "backends/cpu/cpu_backend.h"
#include "cache/entry.h"
#include "frontends/files/gguf.h"
#include "frontends/files/npy.h"
#include "frontends/files/safetensors.h"
#include "ir/support/status.h"
#include "tests/frontends/sample_files.h"
#include "tests/fuzz/readers.h"
#include "tests/support/specialized.h"

namespace tilejit::fuzz {
namespace {

// A tensor that has no owner of its own lies in the file.
absl::StatusOr<bool> AreInside(absl::string_view file,
                               const absl::StatusOr<files::StoredTensors>& tensors) {
  if (!tensors.ok()) return Accepted(tensors.status());
  for (const auto& [name, tensor] : *tensors) {
    if (!tensor.dtype.ok() || tensor.owner != nullptr) continue;
    const int64_t start = tensor.data - file.data();
    if (start < 0 || files::ByteCount(*tensor.dtype, tensor.shape) > std::ssize(file) - start) {
      return Bug("tensor '", name, "' lies outside its file");
    }
  }
  return true;
}

std::vector<std::string> NpySeeds() {
  const std::string data = test::Floats({1, 2, 3, 4, 5, 6});
  return {test::Npy("<f4", "(2, 3)", data), test::Npy(">i2", "(2L, 3, 2)", data, /*fortran=*/true),
          test::NpyWithHeader(R"({"shape": (), "fortran_order": False, "descr": "|b1"})", "\1", 3)};
}

absl::StatusOr<bool> ReadNpyFile(absl::string_view bytes) {
  const absl::StatusOr<files::StoredTensor> array = files::ReadNpy({"a", bytes});
  return array.ok() ? AreInside(bytes, files::StoredTensors{{"array", *array}})
                    : Accepted(array.status());
}

std::vector<std::string> SafetensorsSeeds() {
  return {test::Safetensors({{"w", "F32", "[2, 1]", test::Floats({1, 2})}}),
          test::Safetensors({{"a", "F4", "[1, 4]", "ab"}, {"b", "F64", "[]", "12345678"}})};
}

std::vector<std::string> GgufSeeds() {
  const std::string words =
      test::Bytes<uint32_t>({8}) + test::Bytes<uint64_t>({1}) + test::GgufString("a");
  return {test::Gguf({{"q", 8, {32, 1}, std::string(34, 'q')}, {"f", 0, {1}, test::Floats({1})}},
                     {test::GgufKey("tokens", 9, words),
                      test::GgufKey("general.alignment", 4, test::Bytes<uint32_t>({8}))},
                     /*alignment=*/8)};
}

constexpr char kCachedGraph[] =
    "dynamic m\ninput x: f32[m, 8]\ninput ids: i32[m, 2]\nweight w: f32[3, 8, 8]\n"
    "rows, groups = dispatch(x, ids, experts=3)\noutput y = linear(rows, w, groups=groups)";

std::vector<std::string> CacheSeeds() {
  const Compiled compiled = *(*cpu::MakeBackend(""))->Compile(*test::Specialized(kCachedGraph), {});
  return {cache::EncodeEntry("key", "value"), SerializePlan(compiled.plan)};
}

// An entry, or the plan in one: no change to a whole entry would get past its checksum.
absl::StatusOr<bool> ReadCacheEntry(absl::string_view bytes) {
  const cache::Entry entry = cache::DecodeEntry(cache::EntryName("key"), bytes);
  if (entry.health == cache::Health::kSound) {
    if (entry.key == "key" && entry.value == "value") return true;
    return Bug("a changed entry passes for sound");
  }
  const absl::StatusOr<ir::Plan> plan =
      ir::ParsePlan(bytes, /*symbols=*/1, /*inputs=*/3, /*outputs=*/1);
  if (!plan.ok()) return false;
  std::vector<int64_t> offsets(plan->slots);
  if (plan->LayOutWorkspace({5}, absl::MakeSpan(offsets)) < 0)
    return Bug("a workspace is negative");
  for (const ir::Plan::Launch& launch : plan->launches) {
    if (launch.TaskCount({5}) < 0) return Bug("a count of tasks is negative");
  }
  return true;
}

}  // namespace

std::vector<Reader> BinaryReaders() {
  return {{"npy", NpySeeds, ReadNpyFile},
          {"safetensors", SafetensorsSeeds,
           [](absl::string_view bytes) {
             return AreInside(bytes, files::ReadSafetensors({"a", bytes}));
           }},
          {"gguf", GgufSeeds,
           [](absl::string_view bytes) { return AreInside(bytes, files::ReadGguf({"a", bytes})); }},
          {"cache", CacheSeeds, ReadCacheEntry}};
}

}  // namespace tilejit::fuzz
