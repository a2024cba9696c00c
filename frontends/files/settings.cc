#include "frontends/files/settings.h"

#include <algorithm>

#include "absl/strings/numbers.h"

#include "frontends/files/json.h"
#include "ir/support/status.h"

namespace tilejit::files {
namespace {

constexpr int64_t kMaxConfigNumber = int64_t{1} << 24;

bool IsWholeFrom(const nlohmann::json& value, int64_t lowest) {
  return value.is_number_integer() && value.get<double>() >= lowest &&
         value.get<double>() <= kMaxConfigNumber;
}

template <typename Fits>
bool IsListOf(const nlohmann::json& list, Fits fits) {
  return list.is_array() && std::all_of(list.begin(), list.end(), fits);
}

bool IsListOfWords(const nlohmann::json& list) {
  return IsListOf(list, [](const nlohmann::json& value) { return value.is_string(); });
}

}  // namespace

absl::StatusOr<nlohmann::json> ParseJsonObject(absl::string_view json) {
  // The walk names the place of an error, and bounds the depth of the tree.
  TJ_RETURN_IF_ERROR(
      WalkJsonObject(json, [](auto, const JsonScalar&) { return absl::OkStatus(); }));
  return nlohmann::json::parse(json.begin(), json.end());
}

const nlohmann::json& Settings::At(const std::string& key) const {
  static const nlohmann::json null;
  return Has(key) ? (*object_)[key] : null;
}

template <typename T>
T Settings::Get(const std::string& key, bool fits, absl::string_view wanted, T otherwise) const {
  if (fits) return At(key).get<T>();
  status_->Update(At(key).is_null() ? BadInput("it does not give '", key, "'; set it to ", wanted)
                                    : BadInput("'", key, "' must be ", wanted));
  return otherwise;
}

std::string Settings::FirstOf(std::initializer_list<const char*> keys) const {
  const auto* found = std::ranges::find_if(keys, [&](const char* key) { return Has(key); });
  return *(found == keys.end() ? keys.begin() : found);
}

int64_t Settings::Whole(const std::string& key, int64_t lowest) const {
  return Get<int64_t>(key, IsWholeFrom(At(key), lowest),
                      absl::StrCat("a whole number from ", lowest, " to ", kMaxConfigNumber), 1);
}

double Settings::Number(const std::string& key) const {
  const Settings tagged = Object(key);
  double number;
  if (tagged.Has(kJsonFloatTag) && absl::SimpleAtod(tagged.Word(kJsonFloatTag), &number)) {
    return number;
  }
  return Get<double>(key, At(key).is_number(), "a number", 1);
}

bool Settings::Flag(const std::string& key) const {
  return Gives(key) && Get<bool>(key, At(key).is_boolean(), "true or false");
}

std::string Settings::Word(const std::string& key) const {
  return Get<std::string>(key, At(key).is_string(), "a string");
}

std::vector<int64_t> Settings::Wholes(const std::string& key) const {
  if (!Gives(key)) return {};
  const auto fits = [](const nlohmann::json& value) { return IsWholeFrom(value, 0); };
  return Get<std::vector<int64_t>>(key, IsListOf(At(key), fits), "a list of whole numbers");
}

std::vector<std::string> Settings::Words(const std::string& key) const {
  if (!Gives(key)) return {};
  return Get<std::vector<std::string>>(key, IsListOfWords(At(key)), "a list of strings");
}

std::vector<std::vector<std::string>> Settings::ListsOfWords(const std::string& key) const {
  if (!Gives(key)) return {};
  return Get<std::vector<std::vector<std::string>>>(key, IsListOf(At(key), IsListOfWords),
                                                    "a list of lists of strings");
}

std::vector<std::string> Settings::Keys() const {
  std::vector<std::string> keys;
  if (!object_->is_object()) return keys;
  for (const auto& member : object_->items()) keys.push_back(member.key());
  return keys;
}

}  // namespace tilejit::files
