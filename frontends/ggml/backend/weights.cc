#include "frontends/ggml/backend/weights.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <fstream>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <tuple>

#include "frontends/ggml/backend/abi.h"
#include "frontends/ggml/backend/functions.h"
#include "frontends/ggml/backend/settings.h"

namespace tilejit::ggml::backend {
namespace {

constexpr size_t kPackingTaskBytes = 1 << 18;
constexpr uintptr_t kHugePage = 2 << 20;

std::atomic<bool> damaged = false;

uint64_t AskForPacking(Node weight) {
  const int64_t shape[] = {weight->ne[1], weight->ne[0]};
  Graph graph;
  const Value x = graph.input("x", ActivationType(weight), {1, shape[1]});
  graph.output("y", linear(x, graph.weight("w", DTypeOf(weight), Arg::list(shape))));
  const Tensor inputs[] = {{nullptr, ActivationType(weight), {1, shape[1]}},
                           {nullptr, DTypeOf(weight), shape}};
  uint64_t packings[2] = {};
  return Function(SharedEngine(), graph).packing(inputs, packings).ok() ? packings[1] : 0;
}

// A loader does not say what a tensor is for. Those in f32 are norms, biases and routers.
uint64_t WantedPacking(Node weight) {
  const bool narrow = IsQuantized(weight) || (IsFloat(weight) && weight->type != GGML_TYPE_F32);
  if (!narrow || weight->ne[1] == 1 || !ggml_is_contiguous(weight)) return 0;
  static std::mutex mutex;
  static auto& known = *new std::map<std::tuple<int, int64_t, int64_t>, uint64_t>;
  const std::lock_guard lock(mutex);
  const auto [entry, added] = known.try_emplace({weight->type, weight->ne[0], weight->ne[1]});
  if (added) entry->second = AskForPacking(weight);
  return entry->second;
}

// The whole panels of a packed weight that hold some bytes of it, or of a view of it.
class Panels {
 public:
  Panels(Node tensor, size_t offset, size_t size)
      : root_(RootOf(tensor)),
        packing_(PackingOf(tensor)),
        panel_bytes_(PanelRows(packing_) * root_->nb[1]),
        skipped_((OffsetInRoot(tensor) + offset) % panel_bytes_),
        size_(size),
        count_((skipped_ + size + panel_bytes_ - 1) / panel_bytes_),
        packed_(static_cast<char*>(tensor->data) + offset - skipped_) {}

  void Write(const void* data) const {
    if (IsExact()) return Convert(data, 0, packed_, packing_);
    const std::unique_ptr<char[]> plain = Unpacked();
    std::memcpy(&plain[skipped_], data, size_);
    Convert(plain.get(), 0, packed_, packing_);
  }

  void Read(void* data) const {
    if (IsExact()) return Convert(packed_, packing_, data, 0);
    std::memcpy(data, &Unpacked()[skipped_], size_);
  }

 private:
  bool IsExact() const { return size_ == count_ * panel_bytes_; }

  std::unique_ptr<char[]> Unpacked() const {
    auto plain = std::make_unique_for_overwrite<char[]>(count_ * panel_bytes_);
    Convert(packed_, packing_, plain.get(), 0);
    return plain;
  }

  void Convert(const void* from, uint64_t from_packing, void* to, uint64_t to_packing) const {
    const size_t step = std::max<size_t>(kPackingTaskBytes / panel_bytes_, 1);
#pragma omp parallel for schedule(static) if (count_ > step)
    for (size_t first = 0; first < count_; first += step) {
      const int64_t rows = std::min(step, count_ - first) * PanelRows(packing_);
      const auto part = [&](const void* data, uint64_t packing) {
        const char* start = static_cast<const char*>(data) + first * panel_bytes_;
        return Tensor(start, DTypeOf(root_), {rows, root_->ne[0]}).packed(packing);
      };
      if (!repack(part(from, from_packing), part(to, to_packing)).ok()) damaged = true;
    }
  }

  Node root_;
  uint64_t packing_;
  size_t panel_bytes_;
  size_t skipped_;
  size_t size_;
  size_t count_;
  char* packed_;
};

// A loader that copies from its mapped file keeps the file mapped, so the process would hold each
// weight twice. The pages of a read-only shared mapping can be given up without changing its bytes.
void ReleaseIfMappedFile(const void* data, size_t size) {
  const uintptr_t page = getpagesize(), start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t first = (start + page - 1) & -page, end = (start + size) & -page;
  if (first >= end) return;
  std::ifstream mappings("/proc/self/maps");
  for (std::string line; std::getline(mappings, line);) {
    uintptr_t low = 0, high = 0;
    char dash;
    std::string access;
    std::istringstream(line) >> std::hex >> low >> dash >> high >> access;
    if (high < end) continue;
    if (low > first || access != "r--s") return;
    madvise(reinterpret_cast<void*>(first), end - first, MADV_DONTNEED);
    return;
  }
}

void SetPacked(ggml_backend_buffer_t, ggml_tensor* tensor, const void* data, size_t offset,
               size_t size) try {
  if (PackingOf(tensor) != 0) {
    Panels(tensor, offset, size).Write(data);
  } else {
    std::memcpy(static_cast<char*>(tensor->data) + offset, data, size);
  }
  ReleaseIfMappedFile(data, size);
} catch (const std::exception&) {
  damaged = true;
}

void GetPacked(ggml_backend_buffer_t, Node tensor, void* data, size_t offset, size_t size) try {
  if (PackingOf(tensor) != 0) return Panels(tensor, offset, size).Read(data);
  std::memcpy(data, static_cast<const char*>(tensor->data) + offset, size);
} catch (const std::exception&) {
  damaged = true;
}

ggml_backend_buffer_t AllocatePlain(ggml_backend_buffer_type_t type, size_t bytes) {
  ggml_backend_buffer_t buffer =
      ggml_backend_buft_alloc_buffer(ggml_backend_cpu_buffer_type(), bytes);
  if (buffer == nullptr) return nullptr;
  buffer->buft = type;
  const auto start = reinterpret_cast<uintptr_t>(ggml_backend_buffer_get_base(buffer));
  const uintptr_t first = (start + kHugePage - 1) & -kHugePage, end = (start + bytes) & -kHugePage;
  if (first < end) madvise(reinterpret_cast<void*>(first), end - first, MADV_HUGEPAGE);
  return buffer;
}

ggml_backend_buffer_t AllocatePacked(ggml_backend_buffer_type_t type, size_t bytes) {
  ggml_backend_buffer_t buffer = AllocatePlain(type, bytes);
  if (buffer == nullptr) return nullptr;
  // Any other callback of the CPU's would take the bytes as they lie.
  const ggml_backend_buffer_i plain = buffer->iface;
  buffer->iface = {.free_buffer = plain.free_buffer,
                   .get_base = plain.get_base,
                   .set_tensor = SetPacked,
                   .get_tensor = GetPacked,
                   .clear = plain.clear};
  return buffer;
}

size_t Alignment(ggml_backend_buffer_type_t) { return 64; }

}  // namespace

ggml_backend_buffer_type_t PackedBufferType(ggml_backend_dev_t device) {
  static ggml_backend_buffer_type type = {.iface = {.get_name = [](auto) { return "tilejit"; },
                                                    .alloc_buffer = AllocatePacked,
                                                    .get_alignment = Alignment},
                                          .device = device};
  return &type;
}

bool IsPackedBufferType(ggml_backend_buffer_type_t type) {
  return type->iface.alloc_buffer == AllocatePacked;
}

ggml_backend_buffer_type_t MappedBufferType(ggml_backend_dev_t device) {
  static ggml_backend_buffer_type type = {
      .iface = {
          .get_name = [](auto) { return "tilejit_mapped"; },
          .alloc_buffer = AllocatePlain,
          .get_alignment =
              [](auto) { return ggml_backend_buft_get_alignment(ggml_backend_cpu_buffer_type()); },
          .is_host = [](auto) { return true; }},
      .device = device};
  return &type;
}

ggml_backend_buffer_t MapBuffer(ggml_backend_dev_t device, void* memory, size_t bytes) {
  ggml_backend_buffer_t buffer = ggml_backend_cpu_buffer_from_ptr(memory, bytes);
  if (buffer != nullptr) buffer->buft = MappedBufferType(device);
  return buffer;
}

uint64_t PackingOf(Node tensor) {
  Node root = RootOf(tensor);
  return root->buffer && IsPackedBufferType(root->buffer->buft) ? WantedPacking(root) : 0;
}

bool IsWholePanels(Node view) {
  const int64_t rows = PanelRows(PackingOf(view));
  return view->ne[0] == RootOf(view)->ne[0] && ggml_is_contiguous(view) &&
         view->ne[1] % rows == 0 && OffsetInRoot(view) % (rows * RootOf(view)->nb[1]) == 0;
}

bool WeightsAreDamaged() { return damaged; }

}  // namespace tilejit::ggml::backend
