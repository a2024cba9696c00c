#include "frontends/files/tensor_store.h"

#include <filesystem>
#include <string>

#include "gmock/gmock.h"
#include "gtest/gtest.h"

#include "tests/frontends/sample_files.h"
#include "tests/support/status_matchers.h"

namespace tilejit::files {
namespace {

using test::Safetensors;
using ::testing::AllOf;
using ::testing::HasSubstr;

test::Sample Pair(const std::string& name, const std::string& bytes) {
  return {name, "I8", "[2]", bytes};
}

class Store : public test::FolderTest {
 protected:
  // The bytes of the weight `w` among `paths`, or else the error.
  std::string Read(const std::vector<std::string>& paths, const std::string& source,
                   ir::Dim experts = 2) {
    for (const std::string& path : paths) {
      const absl::Status added = store_.Add(Path(path)).status();
      if (!added.ok()) return added.ToString();
    }
    const auto found = store_.Find({.name = "w", .shape = {experts, 2}, .source = source});
    if (!found.ok()) return found.status().ToString();
    if (!*found) return "absent";
    const engine::Tensor& tensor = (*found)->tensor;
    if (!tensor.sliced) return std::string(static_cast<const char*>(tensor.data), 2);
    std::string bytes;
    for (int expert = 0; expert < tensor.shape[0]; ++expert) {
      bytes.append(static_cast<const char* const*>(tensor.data)[expert], 2);
    }
    return bytes;
  }

  std::string ReadAfresh(const std::string& path, const std::string& source = "") {
    store_ = TensorStore();
    return Read({path}, source);
  }

  TensorStore store_;
};

TEST_F(Store, GathersExpertsFromShardsThatAreLinks) {
  Write("blobs/1", Safetensors({Pair("e.1.w", "cd")}));
  Write("blobs/2", Safetensors({Pair("e.2.w", "ef"), Pair("e.0.w", "ab")}));
  Write("model/._a.safetensors", "left by macOS");
  std::filesystem::create_symlink("../blobs/1", Path("model/a.safetensors"));
  std::filesystem::create_symlink("../blobs/2", Path("model/b.safetensors"));
  EXPECT_EQ(Read({"model"}, "e.{e}.w", 3), "abcdef");
  EXPECT_EQ(Read({}, "e.{e}.w", ir::Dim::Symbol(0)), "abcdef");
  EXPECT_EQ(Read({}, "e.{e}.w", 2), "abcdef") << "a spare expert must show in the shape";
  EXPECT_THAT(Read({}, "e.{e}.w", 4), HasSubstr("lacks expert 3: no file holds 'e.3.w'"));
  EXPECT_EQ(Read({}, "f.{e}.w"), "absent");
}

TEST_F(Store, AnIndexChoosesTheShardsAndOnlyThoseInUseMustExist) {
  Write("m/1.safetensors", Safetensors({Pair("a", "ab")}));
  Write("m/consolidated.safetensors", Safetensors({Pair("a", "xx")}));
  Write("m/model.safetensors.index.json",
        "\xEF\xBB\xBF"
        R"({"metadata": {"total_size": 4}, "weight_map":
            {"a": "1.safetensors", "b": "2.safetensors", "c": "1.safetensors"}})");
  EXPECT_EQ(ReadAfresh("m", "a"), "ab");
  EXPECT_EQ(ReadAfresh("m/model.safetensors.index.json", "a"), "ab");
  EXPECT_THAT(Read({}, "b"), AllOf(HasSubstr("the shard with 'b'"), HasSubstr("2.safetensors")));
  EXPECT_THAT(Read({}, "c"), HasSubstr("though the index says so"));
}

TEST_F(Store, AFolderGivesTheWeightsThatTransformersWouldLoad) {
  const std::string old = Safetensors({Pair("a", "xx"), Pair("b", "ef")});
  Write("m/model.safetensors", Safetensors({Pair("a", "ab")}));
  Write("m/model-00001-of-00001.safetensors", old);
  Write("m/model.fp16.safetensors", old);
  Write("m/x.safetensors", Safetensors({Pair("x", "cd")}));
  EXPECT_EQ(ReadAfresh("m", "a"), "ab");
  EXPECT_EQ(ReadAfresh("m", "x"), "cd");

  const std::string index = "m/model.safetensors.index.json";
  Write(index, R"({"weight_map": {"a": "model-00001-of-00001.safetensors"}})");
  EXPECT_EQ(ReadAfresh("m", "a"), "ab");
  Write(index, R"({"metadata": {"loss": NaN},
                   "weight_map": {"a": "model.safetensors", "x": "x.safetensors"}})");
  Write("m/consolidated.safetensors.index.json", "{}");
  EXPECT_EQ(ReadAfresh("m", "x"), "cd") << "this index is in use";
  Write("m/config.json", R"({"transformers_weights": "model.fp16.safetensors"})");
  EXPECT_EQ(ReadAfresh("m", "b"), "ef");
}

TEST_F(Store, ThePlainNameWinsOverFromAndANamedFileOverBoth) {
  Write("checkpoint", Safetensors({Pair("long.name", "ab")}));
  Write("w.npy", test::Npy("|i1", "(2,)", "cd"));
  EXPECT_EQ(Read({"checkpoint"}, "long.name"), "ab");
  EXPECT_EQ(Read({"w.npy"}, "long.name"), "cd");
  ASSERT_OK(store_.AddAs("w", Write("other", Safetensors({Pair("only", "ef")}))));
  EXPECT_EQ(Read({}, "long.name"), "ef");
  EXPECT_THAT(store_.AddAs("w", Path("w.npy")).ToString(), HasSubstr("given twice"));
  const std::string two = Write("two", Safetensors({Pair("a", "ab"), Pair("b", "cd")}));
  EXPECT_OK(store_.AddAs("b", two));
  EXPECT_THAT(store_.AddAs("c", two).ToString(), HasSubstr("none is named 'c'"));
  EXPECT_THAT(store_.AddAs("c", Path("")).ToString(), HasSubstr("without 'c='"));
}

TEST_F(Store, AnyPartOfASplitGgufBringsTheOthers) {
  Write("m/a-00002-of-00002.gguf", test::Gguf({{"second", 24, {2}, "cd"}}));
  EXPECT_THAT(ReadAfresh("m/a-00002-of-00002.gguf"), HasSubstr("a-00001-of-00002.gguf is missing"));
  Write("m/a-00001-of-00002.gguf", test::Gguf({{"first", 24, {2}, "ab"}}));
  EXPECT_EQ(ReadAfresh("m/a-00002-of-00002.gguf", "first"), "ab");
  EXPECT_EQ(Read({"m/a-00001-of-00002.gguf"}, "second"), "cd");
  EXPECT_EQ(ReadAfresh("m", "second"), "cd");
}

TEST_F(Store, OnlyAGgufTensorRegainsLeadingAxesOfSizeOne) {
  ASSERT_OK(store_.Add(Write("a", test::Gguf({{"row", 24, {2}, "ab"}, {"e.0", 24, {2}, "cd"}}))));
  ASSERT_OK(store_.Add(Write("b", Safetensors({Pair("vector", "ef")}))));
  const auto shape_of = [&](const std::string& source, const ir::Shape& declared) {
    return store_.Find({.name = "w", .shape = declared, .source = source}).value()->tensor.shape;
  };
  EXPECT_THAT(shape_of("row", {2}), testing::ElementsAre(2));
  EXPECT_THAT(shape_of("row", {1, 2}), testing::ElementsAre(1, 2));
  EXPECT_THAT(shape_of("e.{e}", {1, 1, 2}), testing::ElementsAre(1, 1, 2));
  EXPECT_THAT(shape_of("vector", {1, 2}), testing::ElementsAre(2));
}

TEST_F(Store, IntegersHoldOnlyTheCodesThatCheckpointsKeepInThem) {
  using enum ir::DType;
  const std::string bytes(32, 'a');
  ASSERT_OK(store_.Add(Write("m", Safetensors({{"blocks", "U8", "[1, 2, 16]", bytes},
                                               {"signed", "I8", "[2, 16]", bytes},
                                               {"words.0", "I32", "[8]", bytes},
                                               {"fp4", "F4", "[2, 32]", bytes},
                                               {"exponents", "F8_E8M0", "[2, 16]", bytes}}))));
  const auto read_as = [&](const std::string& source, ir::DType dtype) {
    const auto found =
        store_.Find({.name = "w", .dtype = dtype, .shape = {1, 2}, .source = source});
    return Describe(found.value()->tensor.dtype, found.value()->tensor.shape);
  };
  EXPECT_EQ(read_as("blocks", kE2M1), "e2m1[1, 64]");
  EXPECT_EQ(read_as("signed", kE2M1), "e2m1[2, 32]");
  EXPECT_EQ(read_as("words.{e}", kI4), "i4[1, 64]");
  EXPECT_EQ(read_as("fp4", kE2M1), "e2m1[2, 32]");
  EXPECT_EQ(read_as("exponents", kE8M0), "e8m0[2, 16]");
  EXPECT_EQ(read_as("blocks", kMxfp4), "u8[1, 2, 16]") << "GGUF orders its nibbles otherwise";
  EXPECT_EQ(read_as("signed", kI4), "i8[2, 16]") << "these would be in two's complement";
}

TEST_F(Store, AScaleWithNoAxisGetsThoseThatAreDeclared) {
  ASSERT_OK(store_.Add(
      Write("m", Safetensors({{"s.0", "F32", "[]", "aaaa"}, {"s.1", "F32", "[]", "bbbb"}}))));
  const auto shape_of = [&](const std::string& source, ir::Shape declared) {
    const auto found =
        store_.Find({.name = "s", .dtype = ir::DType::kF32, .shape = declared, .source = source});
    return Describe(found.value()->tensor.dtype, found.value()->tensor.shape);
  };
  EXPECT_EQ(shape_of("s.0", {1}), "f32[1]");
  EXPECT_EQ(shape_of("s.{e}", {2, 1}), "f32[2, 1]");
}

TEST_F(Store, NamesTheCause) {
  Write("lfs/model.safetensors", "version https://git-lfs.github.com/spec/v1\noid sha256:0\n");
  EXPECT_THAT(ReadAfresh("lfs"), HasSubstr("run 'git lfs pull'"));
  Write("bin/pytorch_model.bin", "");
  EXPECT_THAT(ReadAfresh("bin"), HasSubstr("holds no .safetensors or .gguf file"));
  std::filesystem::create_symlink("gone", Path("link"));
  EXPECT_THAT(ReadAfresh("link"), HasSubstr("link leads nowhere"));
  EXPECT_THAT(ReadAfresh("gone"), HasSubstr("No such file"));

  Write("twice/1.safetensors", Safetensors({Pair("w", "ab")}));
  Write("twice/2.safetensors", Safetensors({Pair("w", "cd")}));
  EXPECT_THAT(ReadAfresh("twice"), HasSubstr("hold a tensor 'w'"));
  Write("uneven", Safetensors({Pair("0", "ab"), {"1", "I8", "[1]", "c"}}));
  EXPECT_THAT(ReadAfresh("uneven", "{e}"), HasSubstr("the experts of 'w' differ"));
  Write("late", Safetensors({Pair("1", "ab")}));
  EXPECT_THAT(ReadAfresh("late", "{e}"), HasSubstr("lacks expert 0"));

  for (const auto& [index, cause] :
       {std::pair{R"({"weight_map": {"w": "../w"}})", "inside the folder"},
        {R"({"weight_map": {"w": "/w"}})", "inside the folder"},
        {R"({"weight_map": {"w": )", "not valid JSON: parse error at line 1, column 22"},
        {"[]", "not a JSON object"},
        {"{}", "lists no tensors"}}) {
    Write("bad/model.safetensors.index.json", index);
    EXPECT_THAT(ReadAfresh("bad"), HasSubstr(cause));
  }
}

}  // namespace
}  // namespace tilejit::files
