#include "frontends/files/json.h"

#include <limits>
#include <nlohmann/json.hpp>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/strip.h"

#include "frontends/files/mapped_file.h"
#include "frontends/text/encoding.h"
#include "ir/support/status.h"

namespace tilejit::files {
namespace {

using Json = nlohmann::json;

class Walker final : public Json::json_sax_t {
 public:
  explicit Walker(JsonVisitor visit) : visit_(visit) {}
  const absl::Status& status() const { return status_; }

  bool null() override { return Visit(std::monostate()); }
  bool boolean(bool) override { return Visit(std::monostate()); }
  bool binary(binary_t&) override { return Visit(std::monostate()); }
  bool number_float(double, const std::string&) override { return Visit(std::monostate()); }
  bool number_integer(int64_t) override { return Visit(std::monostate()); }  // It is negative.
  bool number_unsigned(uint64_t value) override {
    if (value > std::numeric_limits<int64_t>::max()) return Visit(std::monostate());
    return Visit(static_cast<int64_t>(value));
  }
  bool string(std::string& text) override { return Visit(absl::string_view(text)); }

  bool start_object(size_t) override { return Enter(); }
  bool start_array(size_t) override { return InsideObject() && Enter(); }
  bool end_object() override { return Leave(); }
  bool end_array() override { return Leave(); }
  bool key(std::string& text) override {
    keys_.back() = text;
    return true;
  }

  bool parse_error(size_t, const std::string&, const Json::exception& error) override {
    // The text is "[<an id>] <place and cause>", and may go on to quote a token of any length.
    const absl::string_view what = error.what();
    return Go(BadInput("it is not valid JSON:", what.substr(what.find(']') + 1, 160)));
  }

 private:
  bool Go(absl::Status status) {
    status_ = std::move(status);
    return status_.ok();
  }
  bool InsideObject() { return !keys_.empty() || Go(BadInput("it is not a JSON object")); }
  bool Visit(const JsonScalar& value) { return InsideObject() && Go(visit_(keys_, value)); }
  bool Enter() {
    keys_.emplace_back();
    return keys_.size() <= kMaxJsonDepth ||
           Go(BadInput("its JSON nests more than ", kMaxJsonDepth, " deep"));
  }
  bool Leave() {
    keys_.pop_back();
    return true;
  }

  JsonVisitor visit_;
  std::vector<std::string> keys_;
  absl::Status status_;
};

std::string TagNonFiniteNumbers(absl::string_view rest) {
  std::string text;
  bool in_string = false;
  while (!rest.empty()) {
    for (absl::string_view word : {"Infinity", "-Infinity", "NaN"}) {
      if (in_string || !absl::ConsumePrefix(&rest, word)) continue;
      absl::StrAppend(&text, "{\"", kJsonFloatTag, "\":\"", word, "\"}");
    }
    const absl::string_view next = rest.substr(0, absl::StartsWith(rest, "\\") ? 2 : 1);
    if (next == "\"") in_string = !in_string;
    text.append(next.data(), next.size());
    rest.remove_prefix(next.size());
  }
  return text;
}

}  // namespace

absl::StatusOr<std::string> ReadJsonFile(const std::string& path, size_t max_bytes) {
  TJ_ASSIGN_OR_RETURN(const MappedFile file, MapFile(path));
  TJ_ASSIGN_OR_RETURN(const std::string text, text::DecodeText(file.bytes, path, max_bytes));
  return TagNonFiniteNumbers(text);
}

absl::Status WalkJsonObject(absl::string_view text, JsonVisitor visit) {
  Walker walker(visit);
  Json::sax_parse(text.begin(), text.end(), &walker);
  return walker.status();
}

std::string QuoteJson(absl::string_view text) {
  return Json(std::string(text))
      .dump(/*indent=*/-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
}

}  // namespace tilejit::files
