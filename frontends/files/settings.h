#pragma once

#include <cstdint>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace tilejit::files {

// Takes the text that ReadJsonFile gives.
absl::StatusOr<nlohmann::json> ParseJsonObject(absl::string_view json);

// The members of one JSON object, by type. It keeps the first error in reading them.
class Settings {
 public:
  Settings(const nlohmann::json& object, absl::Status& status)
      : object_(&object), status_(&status) {}

  bool Has(const std::string& key) const { return object_->contains(key); }
  // False for a null, and for an empty list or object.
  bool Gives(const std::string& key) const { return !At(key).empty(); }
  // The first of several names for one setting that it has, or else the first.
  std::string FirstOf(std::initializer_list<const char*> keys) const;

  int64_t Whole(const std::string& key, int64_t lowest = 1) const;
  double Number(const std::string& key) const;
  // As in Python, a null is false.
  bool Flag(const std::string& key) const;
  std::string Word(const std::string& key) const;
  std::string WordOr(const std::string& key, absl::string_view absent) const {
    return Gives(key) ? Word(key) : std::string(absent);
  }
  // A list that is not given is empty.
  std::vector<int64_t> Wholes(const std::string& key) const;
  std::vector<std::string> Words(const std::string& key) const;
  std::vector<std::vector<std::string>> ListsOfWords(const std::string& key) const;

  Settings Object(const std::string& key) const { return Settings(At(key), *status_); }
  std::vector<std::string> Keys() const;
  const nlohmann::json& tree() const { return *object_; }

 private:
  const nlohmann::json& At(const std::string& key) const;

  template <typename T>
  T Get(const std::string& key, bool fits, absl::string_view wanted, T otherwise = {}) const;

  const nlohmann::json* object_;
  absl::Status* status_;
};

}  // namespace tilejit::files
