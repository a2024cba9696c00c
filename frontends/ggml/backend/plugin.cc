// What ggml loads: a registry with one device, and a stream of that device for each context.

#include <algorithm>
#include <cstring>
#include <fstream>
#include <string>

#include "frontends/ggml/backend/abi.h"
#include "frontends/ggml/backend/claims.h"
#include "frontends/ggml/backend/rules/rules.h"
#include "frontends/ggml/backend/runner.h"
#include "frontends/ggml/backend/settings.h"
#include "frontends/ggml/backend/weights.h"

namespace tilejit::ggml::backend {
namespace {

constexpr char kName[] = "tilejit";
constexpr char kDescription[] = "Fused kernels, compiled for this CPU";
constexpr auto kDeviceType = GGML_BACKEND_DEVICE_TYPE_ACCEL;

// A loader takes its weights' buffer type from the registry's device, and a scheduler takes that of
// the activations from the stream's. So each stream has a device of its own, which names the CPU's
// type. The scheduler then gives us every op that we take, even those that llama.cpp pins to the
// CPU.
struct Stream {
  ggml_backend handle;
  ggml_backend_device device;
  Claims claims;
  Runner runner;
  bool has_computed = false;
};

Stream& StreamOf(ggml_backend_t handle) { return *static_cast<Stream*>(handle->context); }

// No exception may reach the host.
template <typename Result, typename Body>
Result Guarded(Result on_failure, Body body) {
  try {
    return body();
  } catch (const std::exception& error) {
    Say(error.what());
    return on_failure;
  }
}

bool SupportsOp(ggml_backend_dev_t device, Node node) {
  return Guarded(false, [&] {
    auto* stream = static_cast<Stream*>(device->context);
    const char* why = stream ? stream->claims.WhyNot(node) : WhyDeclined(node);
    if (why && Verbosity() > 0) SayOnce(std::string("declined ") + ggml_op_desc(node) + ": " + why);
    return why == nullptr;
  });
}

// Only a scheduler asks this of a stream, first when it is made.
bool SupportsBufferType(ggml_backend_dev_t device, ggml_backend_buffer_type_t type) {
  if (device->context) static_cast<Stream*>(device->context)->claims.ExpectProbes();
  return ggml_backend_buft_is_host(type) || IsPackedBufferType(type);
}

// A GPU that computes a prompt copies the weights, fastest from its own pinned memory. llama.cpp
// skips a device that names the CPU's type, and then chooses that memory itself.
ggml_backend_buffer_type_t BufferType(ggml_backend_dev_t device) {
  return Guarded(ggml_backend_cpu_buffer_type(), [&] {
    if (device->context) return ggml_backend_cpu_buffer_type();
    const std::vector<ggml_backend_dev_t> gpus = Gpus();
    if (std::ranges::any_of(gpus, ggml_backend_dev_host_buffer_type)) {
      return ggml_backend_cpu_buffer_type();
    }
    return gpus.empty() && PacksWeights() ? PackedBufferType(device) : MappedBufferType(device);
  });
}

void Properties(ggml_backend_dev_t device, ggml_backend_dev_props* properties) {
  *properties = {.name = kName, .description = kDescription, .type = kDeviceType};
  properties->caps.buffer_from_host_ptr = !IsPackedBufferType(BufferType(device));
  // A computation has ended when it returns, so any wait for it is met. Without these two,
  // llama.cpp would stop pipelining among several GPUs.
  properties->caps.async = properties->caps.events = device->context != nullptr;
}

ggml_status Compute(ggml_backend_t handle, ggml_cgraph* graph) {
  Stream& stream = StreamOf(handle);
  stream.claims.NoteComputing();
  stream.has_computed = true;
  return Guarded(GGML_STATUS_ALLOC_FAILED, [&] { return stream.runner.Compute(*graph); });
}

void FreeStream(ggml_backend_t handle) {
  const std::unique_ptr<Stream> stream(&StreamOf(handle));
  if (!stream->has_computed) return;
  Guarded(false, [&] {
    if (Verbosity() > 0) Say(stream->runner.Summary());
    if (TracePath() && !(std::ofstream(TracePath()) << SharedEngine().trace().c_str())) {
      Say(std::string("cannot write the trace to ") + TracePath());
    }
    return true;
  });
}

ggml_backend_t NewStream(ggml_backend_dev_t device, const char*) {
  static ggml_guid guid = {0x74, 0x69, 0x6C, 0x65, 0x6A, 0x69, 0x74, 0x00,
                           0x9B, 0x3E, 0x51, 0xC7, 0x08, 0xA4, 0x6D, 0xF2};
  return Guarded(ggml_backend_t{}, [&] {
    auto* stream = new Stream{.device = *device};
    stream->device.context = stream;
    stream->handle = {.guid = &guid,
                      .iface = {.get_name = [](auto) { return kName; },
                                .free = FreeStream,
                                .graph_compute = Compute},
                      .device = &stream->device,
                      .context = stream};
    return &stream->handle;
  });
}

ggml_backend_dev_t Device(ggml_backend_reg_t registry, size_t) {
  static ggml_backend_device device = {
      .iface = {.get_name = [](auto) { return kName; },
                .get_description = [](auto) { return kDescription; },
                .get_memory = [](auto, size_t* free, size_t* total) { *free = *total = 0; },
                .get_type = [](auto) { return kDeviceType; },
                .get_props = Properties,
                .init_backend = NewStream,
                .get_buffer_type = BufferType,
                .buffer_from_host_ptr = [](ggml_backend_dev_t self, void* memory, size_t bytes,
                                           size_t) { return MapBuffer(self, memory, bytes); },
                .supports_op = SupportsOp,
                .supports_buft = SupportsBufferType},
      .reg = registry};
  return &device;
}

void SetThreads(ggml_backend_t handle, int threads) {
  StreamOf(handle).runner.set_threads(threads);
}

void SetAbortCallback(ggml_backend_t handle, ggml_abort_callback callback, void* data) {
  StreamOf(handle).runner.set_abort_callback(callback, data);
}

tilejit_engine* EngineHandle() { return SharedEngine().handle(); }

void* FindFunction(ggml_backend_reg_t, const char* wanted) {
  const std::string_view name = wanted;
  if (name == "ggml_backend_set_n_threads") return reinterpret_cast<void*>(SetThreads);
  if (name == "ggml_backend_set_abort_callback") return reinterpret_cast<void*>(SetAbortCallback);
  if (name == "ggml_backend_tilejit_engine") return reinterpret_cast<void*>(EngineHandle);
  return nullptr;
}

bool CanRun() {
  const std::string mismatch = Mismatch();
  if (!mismatch.empty()) {
    SayOnce("off, since " + mismatch +
            "; build it with this program's ggml as TILEJIT_GGML_SOURCE");
    return false;
  }
  const Status engine = SharedEngine().status();
  if (!engine.ok()) SayOnce(std::string("off: ") + engine.message());
  return engine.ok();
}

}  // namespace
}  // namespace tilejit::ggml::backend

// ggml asks this first. On 0 it unloads us, and goes on with its own back ends.
extern "C" [[gnu::visibility("default")]] int ggml_backend_score() {
  namespace backend = tilejit::ggml::backend;
  return backend::Guarded(false, backend::CanRun);
}

extern "C" [[gnu::visibility("default")]] ggml_backend_reg_t ggml_backend_init() {
  namespace backend = tilejit::ggml::backend;
  static ggml_backend_reg registry = {.api_version = GGML_BACKEND_API_VERSION,
                                      .iface = {.get_name = [](auto) { return backend::kName; },
                                                .get_device_count = [](auto) { return size_t{1}; },
                                                .get_device = backend::Device,
                                                .get_proc_address = backend::FindFunction}};
  return backend::Guarded(ggml_backend_reg_t{}, [] {
    const bool packs =
        backend::IsPackedBufferType(backend::BufferType(backend::Device(&registry, 0)));
    backend::SayOnce(std::string("on, version ") + tilejit_version() + ", for ggml " +
                     ggml_version() + "; weights are " +
                     (packs ? "packed" : "read where they lie"));
    return &registry;
  });
}
