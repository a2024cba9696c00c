// How the plug-in behaves as a guest: loading, buffers, what it claims, and failures.

#include <dlfcn.h>
#include <fcntl.h>
#include <ggml-backend-impl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/frontends/ggml/decoder.h"

// The plug-in finds this one first, so a test can pose as another ggml.
extern "C" [[gnu::visibility("default")]] const char* ggml_version() {
  if (const char* posed = std::getenv("POSED_GGML_VERSION")) return posed;
  return reinterpret_cast<decltype(&ggml_version)>(dlsym(RTLD_NEXT, "ggml_version"))();
}

namespace tilejit::ggml::test {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Not;

// Each runs in a process of its own, since it changes what the process has loaded.
template <typename Body>
void ExpectInNewProcess(Body body, const char* said) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT((body(), std::exit(testing::Test::HasFailure())), testing::ExitedWithCode(0), said);
}

TEST(GgmlLoading, OneLineSaysThatItIsOn) {
  ExpectInNewProcess([] { EXPECT_STREQ(ggml_backend_dev_name(OurDevice()), "tilejit"); },
                     "tilejit: on, .* weights are packed");
}

TEST(GgmlLoading, AnotherGgmlIsRefusedAndRunsStock) {
  ExpectInNewProcess(
      [] {
        setenv("POSED_GGML_VERSION", "0.0.7", /*replace=*/1);
        EXPECT_EQ(PlugIn(), nullptr);
        EXPECT_EQ(ggml_backend_dev_by_name("tilejit"), nullptr);
      },
      "tilejit: off, since it was built for ggml .* has ggml 0.0.7 .*TILEJIT_GGML_SOURCE");
}

TEST(GgmlLoading, WithoutRepackingWeightsStayWhereTheyLie) {
  ExpectInNewProcess(
      [] {
        setenv("LLAMA_ARG_REPACK", "0", /*replace=*/1);
        ggml_backend_buffer_type_t type = ggml_backend_dev_buffer_type(OurDevice());
        EXPECT_TRUE(ggml_backend_buft_is_host(type));
        EXPECT_NE(type, ggml_backend_cpu_buffer_type());
        ggml_backend_dev_props properties;
        ggml_backend_dev_get_props(OurDevice(), &properties);
        EXPECT_TRUE(properties.caps.buffer_from_host_ptr);
        alignas(64) static char file[64];
        const ggml_backend_buffer_ptr mapped(
            ggml_backend_dev_buffer_from_host_ptr(OurDevice(), file, sizeof file, sizeof file));
        EXPECT_EQ(ggml_backend_buffer_get_base(mapped.get()), file);
        EXPECT_EQ(ggml_backend_buffer_get_type(mapped.get()), type);
      },
      "weights are read where they lie");
}

TEST_F(GgmlBackend, APackedWeightReadsAndWritesAsPlainBytes) {
  ggml_tensor* ours = ours_.Weight("w", GGML_TYPE_Q4_0, {64, 128, 2});
  ggml_tensor* stock = stock_.Weight("w", GGML_TYPE_Q4_0, {64, 128, 2});
  const auto bytes = [](const ggml_tensor* tensor, size_t offset, size_t size) {
    std::string read(size, '\0');
    ggml_backend_tensor_get(tensor, read.data(), offset, size);
    return read;
  };
  const size_t size = ggml_nbytes(ours);
  EXPECT_NE(std::string(static_cast<char*>(ours->data), size), bytes(stock, 0, size));
  for (ggml_tensor* tensor : {ours, stock}) {
    ggml_backend_tensor_set(tensor, std::string(3000, 'x').data(), 501, 3000);
  }
  EXPECT_EQ(bytes(ours, 0, size), bytes(stock, 0, size));
  EXPECT_EQ(bytes(ours, 3333, 777), bytes(stock, 3333, 777));
}

TEST_F(GgmlBackend, AWeightThatIsPackedFromAMappedFileIsHeldOnce) {
  ggml_tensor* weight = ours_.Weight("w", GGML_TYPE_Q8_0, {2048, 2048});
  const size_t size = ggml_nbytes(weight);
  const tilejit::test::TempFolder folder;
  tilejit::test::WriteFile(folder / "weights", std::string(size, 'x'));
  const int file = open((folder / "weights").c_str(), O_RDONLY);
  char* mapped = static_cast<char*>(mmap(nullptr, size, PROT_READ, MAP_SHARED, file, 0));
  close(file);
  ggml_backend_tensor_set(weight, mapped, 0, size);

  const std::string mappings = tilejit::test::ReadFile("/proc/self/smaps");
  const size_t resident = mappings.find("Rss:", mappings.find(folder / "weights"));
  EXPECT_EQ(std::stoi(mappings.substr(resident + 4)), 0);
  EXPECT_EQ(mapped[size / 2], 'x');
  munmap(mapped, size);
}

TEST_F(GgmlBackend, ADeclinedOpNeverMeetsPackedBytes) {
  ExpectSame(
      [](Host& h) {
        ggml_tensor* w = h.Weight("w", GGML_TYPE_Q8_0, {64, 128});
        ggml_tensor* rows = ggml_get_rows(h.c, w, h.Input<int32_t>(GGML_TYPE_I32, {2}, {77, 3}));
        ggml_tensor* part = ggml_view_2d(h.c, w, 64, 64, w->nb[1], 3 * w->nb[1]);
        return ggml_mul_mat(h.c, w, ggml_mul_mat(h.c, part, rows));
      },
      kQuantized, {"GET_ROWS", "MUL_MAT"});
}

TEST_F(GgmlBackend, AParameterThatItDoesNotKnowIsDeclined) {
  ours_.Schedule([](Host& h) { return ggml_rms_norm(h.c, h.Input({8}), 1e-6); });
  ggml_tensor* norm = ggml_graph_node(ours_.graph, 0);
  EXPECT_TRUE(ggml_backend_supports_op(ours_.backends[0].get(), norm));
  norm->op_params[1] = 1;
  EXPECT_FALSE(ggml_backend_supports_op(ours_.backends[0].get(), norm));
}

// llama.cpp turns flash attention off if its first graph has it anywhere but on the CPU.
TEST(GgmlClaims, AttentionIsLeftToTheCpuOnlyInTheProbe) {
  Host host({OurDevice(), Cpu()});
  const Decoder decoder{.layers = 1};
  for (int probe = 0; probe < 2; ++probe) {
    host.Schedule(decoder.Step(0, 4));
    EXPECT_THAT(host.OpsOn("CPU"), ElementsAre("FLASH_ATTN_EXT"));
  }
  for (const int tokens : {32, 4}) {
    host.Schedule(decoder.Step(0, tokens));
    EXPECT_THAT(host.OpsOn("CPU"), IsEmpty());
  }
}

// It has memory of its own, takes any op, and asks for those on 32 tokens or more, as CUDA's does.
ggml_backend_dev_t StandInGpu() {
  static ggml_backend_reg registry = {.iface = {.get_name = [](auto) { return "GPU"; }}};
  static ggml_backend_buffer_type memory = *ggml_backend_cpu_buffer_type();
  static ggml_backend_device gpu = {
      .iface = Cpu()->iface, .reg = &registry, .context = Cpu()->context};
  memory.iface.is_host = nullptr;
  gpu.iface.get_name = [](auto) { return "GPU"; };
  gpu.iface.get_type = [](auto) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
  gpu.iface.get_buffer_type = [](auto) { return &memory; };
  gpu.iface.supports_buft = [](auto, ggml_backend_buffer_type_t type) { return type == &memory; };
  gpu.iface.offload_op = [](auto, const ggml_tensor* op) {
    return op->ne[op->op == GGML_OP_MUL_MAT_ID ? 2 : 1] >= 32;
  };
  gpu.iface.init_backend = [](ggml_backend_dev_t device, const char*) {
    ggml_backend_t backend = ggml_backend_dev_init(Cpu(), nullptr);
    backend->iface.get_name = [](auto) { return "GPU"; };
    backend->device = device;
    return backend;
  };
  ggml_backend_device_register(&gpu);
  return &gpu;
}

TEST(GgmlClaims, BesideAGpuItTakesTheExpertsOfAFewTokensOnly) {
  ExpectInNewProcess(
      [] {
        ggml_backend_dev_t gpu = StandInGpu();
        Host ours({gpu, OurDevice(), Cpu()}, ggml_backend_dev_buffer_type(OurDevice()));
        Host stock({Cpu()});
        const auto experts = [](int tokens) {
          return [=](Host& h) {
            return Decoder{.weights = GGML_TYPE_Q8_0}.Experts(h, "",
                                                              h.Input({Decoder::kHidden, tokens}));
          };
        };
        EXPECT_LT(RelativeError(ours.Run(experts(2)), stock.Run(experts(2))), 3e-2);
        EXPECT_THAT(ours.OpsOn("tilejit"), Contains("MUL_MAT_ID").Times(3));
        EXPECT_LT(RelativeError(ours.Run(experts(32)), stock.Run(experts(32))), 3e-2);
        EXPECT_THAT(ours.OpsOn("GPU"), Contains("MUL_MAT_ID").Times(3));
        EXPECT_THAT(ours.OpsOn("tilejit"), Not(Contains("MUL_MAT_ID")));
      },
      "weights are read where they lie");
}

TEST_F(GgmlBackend, TheAbortCallbackStopsAGraphBetweenStages) {
  int asked = 0;
  ggml_backend_t backend = ours_.backends[0].get();
  Lookup<void(ggml_backend_t, ggml_abort_callback, void*)>(backend,
                                                           "ggml_backend_set_abort_callback")(
      backend, [](void* count) { return ++*static_cast<int*>(count) == 2; }, &asked);
  ours_.Schedule([](Host& h) { return ggml_norm(h.c, ggml_sqr(h.c, h.Input({8})), 1e-6); });
  const double calls = Metric("tilejit_calls_total");
  EXPECT_EQ(ours_.Compute(), GGML_STATUS_ABORTED);
  EXPECT_EQ(Metric("tilejit_calls_total") - calls, 1);
  EXPECT_EQ(ours_.Compute(), GGML_STATUS_SUCCESS);
}

// ggml itself would abort the process.
TEST_F(GgmlBackend, AnIdOutOfRangeIsAFailedStatus) {
  const auto look_up = [](int32_t id) {
    return [=](Host& h) {
      ggml_tensor* table = h.Weight("table", GGML_TYPE_F32, {8, 4});
      return ggml_get_rows(h.c, table, h.Input<int32_t>(GGML_TYPE_I32, {1}, {id}));
    };
  };
  ours_.Schedule(look_up(4));
  EXPECT_EQ(ours_.Compute(), GGML_STATUS_FAILED);
  ExpectSame(look_up(3));
}

}  // namespace
}  // namespace tilejit::ggml::test
