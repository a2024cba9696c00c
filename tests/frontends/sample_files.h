#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "gtest/gtest.h"

#include "tests/support/temp_folder.h"

// Files written byte by byte from the formats' descriptions, with none of the code under test.
namespace tilejit::test {

template <typename T>
std::string Bytes(const std::vector<T>& values) {
  return std::string(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

inline std::string Floats(const std::vector<float>& values) { return Bytes(values); }

inline std::string NpyWithHeader(const std::string& header, const std::string& data,
                                 char version = 1) {
  const std::string length = Bytes<uint32_t>({static_cast<uint32_t>(header.size() + 1)});
  return std::string("\x93NUMPY") + version + '\0' + length.substr(0, version == 1 ? 2 : 4) +
         header + "\n" + data;
}

inline std::string Npy(const std::string& descr, const std::string& shape, const std::string& data,
                       bool fortran = false) {
  return NpyWithHeader(absl::StrCat("{'descr': '", descr, "', 'fortran_order': ",
                                    fortran ? "True" : "False", ", 'shape': ", shape, ", }"),
                       data);
}

inline std::string SafetensorsWithHeader(const std::string& header, const std::string& data) {
  return Bytes<uint64_t>({header.size()}) + header + data;
}

struct Sample {
  std::string name, dtype, shape, data;
};

inline std::string Safetensors(const std::vector<Sample>& samples) {
  std::string header = R"({"__metadata__": {"format": "pt"})";
  std::string data;
  for (const Sample& sample : samples) {
    absl::StrAppend(&header, ", \"", sample.name, R"(": {"dtype": ")", sample.dtype,
                    R"(", "shape": )", sample.shape, R"(, "data_offsets": [)", data.size(), ", ",
                    data.size() + sample.data.size(), "]}");
    data += sample.data;
  }
  return SafetensorsWithHeader(header + "}", data);
}

inline std::string GgufString(const std::string& text) {
  return Bytes<uint64_t>({text.size()}) + text;
}

inline std::string GgufKey(const std::string& key, uint32_t type, const std::string& value) {
  return GgufString(key) + Bytes<uint32_t>({type}) + value;
}

struct GgufSample {
  std::string name;
  uint32_t type;
  std::vector<uint64_t> sizes;  // The fastest axis first.
  std::string data;
};

inline std::string Gguf(const std::vector<GgufSample>& samples,
                        const std::vector<std::string>& keys = {}, size_t alignment = 32) {
  const auto pad = [&](std::string& bytes) { bytes.append(-bytes.size() % alignment, '\0'); };
  std::string header =
      "GGUF" + Bytes<uint32_t>({3}) + Bytes<uint64_t>({samples.size(), keys.size()});
  for (const std::string& key : keys) header += key;
  std::string data;
  for (const GgufSample& sample : samples) {
    header += GgufString(sample.name) +
              Bytes<uint32_t>({static_cast<uint32_t>(sample.sizes.size())}) + Bytes(sample.sizes) +
              Bytes<uint32_t>({sample.type}) + Bytes<uint64_t>({data.size()});
    pad(data += sample.data);
  }
  pad(header);
  return header + data;
}

// Gives each test an empty folder, with a space and an accent in its name.
class FolderTest : public ::testing::Test {
 protected:
  FolderTest() { std::filesystem::create_directory(Path("")); }

  std::string Path(const std::string& name) const { return folder_ / ("le café/" + name); }

  // Returns the file's path.
  std::string Write(const std::string& name, const std::string& bytes) const {
    std::filesystem::create_directories(std::filesystem::path(Path(name)).parent_path());
    std::filesystem::remove(Path(name));  // The old file may still be mapped.
    WriteFile(Path(name), bytes);
    return Path(name);
  }

 private:
  TempFolder folder_;
};

}  // namespace tilejit::test
