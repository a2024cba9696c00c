#include "tests/backends/ascend/card/stand_in/kernel.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csetjmp>
#include <map>
#include <thread>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

#include "backends/ascend/program/chip.h"
#include "backends/ascend/sim/core_state.h"
#include "backends/ascend/sim/simulator.h"
#include "ir/support/status.h"
#include "tests/backends/ascend/card/stand_in/control.h"

namespace stand_in {
namespace {

namespace ascend = tilejit::ascend;
using ascend::Core;
using ascend::Expr;
using tilejit::Fault;

constexpr int kTilesPerCore = 6;
constexpr size_t kStackBytes = 1 << 20;

template <typename Enum>
Enum Named(const char* name) {
  return ascend::FromName<Enum>(name).value();
}

ascend::Handover RingOf(const Argument* const* given) {
  return {static_cast<ascend::Split>(given[1]->integer), given[2]->integer, given[3]->integer,
          static_cast<int>(given[4]->integer)};
}

// The simulator needs the ring before it starts. A kernel opens it just after it has asked which
// block it is, so this runs one that far, and leaves it.
std::optional<ascend::Handover> FindRing(const EntryInfo& entry, const Launch& launch) {
  static thread_local std::optional<ascend::Handover> ring;
  static thread_local std::jmp_buf out;
  const Forward listen = [](const char* called, const Argument* const* given) -> int64_t {
    const absl::string_view name = called;
    if (name == "get_block_idx" || name == "set_ffts_base_addr") return 0;
    ring = name == "TPipe" ? std::optional(RingOf(given)) : std::nullopt;
    std::longjmp(out, 1);
  };
  ring.reset();
  if (setjmp(out) == 0) entry.call(listen, launch.arguments.data());
  return ring;
}

// One core's run of the native code. It is a coroutine, which stops at each instruction until the
// simulator has run that.
class NativeCore {
 public:
  NativeCore(const Launch& launch, const EntryInfo& entry, ascend::Kernel& kernel,
             ascend::sim::CoreState& state)
      : launch_(launch), entry_(entry), kernel_(kernel), state_(state) {
    getcontext(&own_);
    own_.uc_stack = {.ss_sp = stack_.get(), .ss_size = kStackBytes};
    own_.uc_link = &outside_;
    makecontext(&own_, [] { running->entry_.call(Receive, running->launch_.arguments.data()); }, 0);
  }

  // Null once the kernel has returned, or done what no simulated statement could.
  const ascend::Block* Next() {
    next_.clear();
    running = this;
    swapcontext(&outside_, &own_);
    return next_.empty() ? nullptr : &next_;
  }
  const absl::Status& status() const { return status_; }

 private:
  static int64_t Receive(const char* name, const Argument* const* arguments) {
    NativeCore& core = *running;
    const auto end = std::find(arguments, arguments + kTilesPerCore, nullptr);
    int64_t result = 0;
    core.tiles_used_ = 0;
    core.status_ = core.Translate(name, {arguments, static_cast<size_t>(end - arguments)}, result);
    if (core.status_.ok() && core.next_.empty()) return result;
    if (!core.status_.ok()) core.next_.clear();
    swapcontext(&core.own_, &core.outside_);
    return core.state_[kResult];
  }

  absl::Status Translate(absl::string_view name, absl::Span<const Argument* const> given,
                         int64_t& result) {
    const auto flag = [&] {
      return ascend::Flag{Named<ascend::Pipe>(given[0]->word), Named<ascend::Pipe>(given[1]->word),
                          static_cast<int>(given[2]->integer)};
    };
    if (name == "get_block_idx") {
      result = state_.id().block;
    } else if (name == "get_subblockid") {
      result = state_.id().sub_block;
    } else if (name == "get_sys_cnt") {
      // Only a wait for another rank reads it.
      std::this_thread::sleep_for(std::chrono::microseconds(200));
      const auto tick = std::chrono::nanoseconds(launch_.chip == ascend::Chip::kA5 ? 1 : 20);
      result = std::chrono::steady_clock::now().time_since_epoch() / tick;
    } else if (name == "set_ffts_base_addr") {
      if (given[0]->integer != launch_.sync_address) return Fault("that is not the FFTS address");
    } else if (name == "TPipe") {
      return CheckRing(given[0]->integer, RingOf(given.data()));
    } else if (name == "SYNCALL") {
      next_.push_back({ascend::SyncAll{}});
      // The next phase may have other uses for the ring's part of UB.
      state_.LendToCube(0, 0);
    } else if (name == "TLOAD" && given[1]->layout == absl::string_view("nz")) {
      return AddFractalLoad(*given[0], *given[1]);
    } else if (name == "set_flag") {
      next_.push_back({ascend::SetFlag{flag()}});
    } else if (name == "wait_flag") {
      next_.push_back({ascend::WaitFlag{flag()}});
    } else if (name == "pipe_barrier") {
      next_.push_back({ascend::Barrier{ascend::FromName<ascend::Pipe>(given[0]->word)}});
    } else if (name == "GetValue" || name == "SetValue") {
      const ascend::TileElement element{Declare(*given[0]), given[1]->integer};
      next_.push_back(name == "GetValue"
                          ? ascend::Statement{ascend::Read{kResult, element}}
                          : ascend::Statement{ascend::Write{element, given[2]->integer}});
    } else {
      return AddInstruction(name, given);
    }
    return absl::OkStatus();
  }

  absl::Status CheckRing(int64_t memory, const ascend::Handover& ring) const {
    const int64_t bytes = ring.slots * ring.slot_bytes;
    const auto holds = [&](const tilejit::Buffer& block) {
      const int64_t offset = memory - reinterpret_cast<int64_t>(block.data);
      return offset >= 0 && offset + bytes <= block.bytes;
    };
    if (launch_.chip == ascend::Chip::kA5 || std::ranges::any_of(launch_.memory, holds))
      return absl::OkStatus();
    return Fault("out of bounds: the ring is not in the device's memory");
  }

  // The view counts strips, and then fractals in a strip.
  absl::Status AddFractalLoad(const Argument& tile, Argument view) {
    const int64_t block = ascend::kBlockBytes / ByteSize(Named<ascend::Type>(view.type));
    std::swap(view.valid_rows, view.valid_cols);
    view.valid_rows *= ascend::kFractal;
    view.valid_cols *= block;
    view.stride /= block;
    return AddInstruction("TLOAD", {&tile, &view});
  }

  absl::Status AddInstruction(absl::string_view name, absl::Span<const Argument* const> given) {
    for (int op = 0; op < ascend::OpCount(); ++op) {
      const ascend::OpInfo& info = Info(static_cast<ascend::Op>(op));
      if ((info.pto_name != name && info.name != name) || info.roles.size() != given.size())
        continue;
      ascend::Instruction instruction{static_cast<ascend::Op>(op)};
      for (size_t i = 0; i < given.size(); ++i) {
        TJ_ASSIGN_OR_RETURN(
            instruction.operands.emplace_back(),
            OperandFor(info.roles[i], *given[i], *given[i == 0 ? given.size() - 1 : 0]));
      }
      if (!(launch_.loses_stores && name == "TSTORE")) next_.push_back({std::move(instruction)});
      return absl::OkStatus();
    }
    return Fault("there is no ", name, " of ", given.size(), " operands");
  }

  absl::StatusOr<ascend::Operand> OperandFor(ascend::Role role, const Argument& given,
                                             const Argument& partner) {
    using enum ascend::Role;
    const bool wants_tile = role == ascend::Role::kResult || role == kSource || role == kScratch;
    if (given.kind == Argument::kTile && wants_tile) return Declare(given);
    if (given.kind == Argument::kGlobal && role == kGlobal) return ViewOf(given, partner);
    if (given.kind == Argument::kFloat && role == kScalar) return ascend::Operand(given.number);
    if (given.kind == Argument::kInteger && (role == kScalar || role == kIndex)) {
      return ascend::Operand(Expr(given.integer));
    }
    if (given.kind == Argument::kWord) {
      if (role == kComparison) return Named<ascend::Comparison>(given.word);
      if (role == kRounding) return Named<ascend::Rounding>(given.word);
      if (role == kSaturation) return Named<ascend::Saturation>(given.word);
    }
    return Fault("an operand is of the wrong kind");
  }

  absl::StatusOr<ascend::Operand> ViewOf(const Argument& given, const Argument& tile) const {
    if (given.valid_rows != tile.valid_rows || given.valid_cols != tile.valid_cols) {
      return Fault("a global view's shape is not its tile's");
    }
    const auto type = Named<ascend::Type>(given.type);
    for (int i = 0; i < launch_.memory.size(); ++i) {
      const int64_t offset = given.integer - reinterpret_cast<int64_t>(launch_.memory[i].data);
      if (offset < 0 || offset >= launch_.memory[i].bytes || offset % ByteSize(type) != 0) continue;
      return ascend::GlobalView{type,         i,
                                std::nullopt, offset / ByteSize(type),
                                given.stride, Named<ascend::Layout>(given.layout)};
    }
    return Fault("out of bounds: the address is misaligned, or not in the device's memory");
  }

  // Cores share the body, so each has a few of its tiles, and declares them anew for each use.
  ascend::TileId Declare(const Argument& given) {
    const ascend::sim::CoreId& id = state_.id();
    const int index =
        (id.block * ascend::kVectorCoresPerCluster + id.sub_block) * kTilesPerCore + tiles_used_++;
    const auto extent = [](int64_t value, bool at_run_time) {
      Expr sum = Expr::Leaf(Expr::kAdd);
      sum.operands = {value, 0};
      return at_run_time ? sum : Expr(value);
    };
    (id.kind == Core::kCube ? kernel_.cube : kernel_.vector)->tiles[index] = {
        .name = "tile",
        .space = Named<ascend::Space>(given.word),
        .type = Named<ascend::Type>(given.type),
        .rows = given.rows,
        .cols = given.cols,
        .layout = Named<ascend::Layout>(given.layout),
        .valid_rows = extent(given.valid_rows, given.rows_at_run_time),
        .valid_cols = extent(given.valid_cols, given.cols_at_run_time),
        .compact = given.compact,
        .address = given.integer};
    next_.push_back({ascend::DeclareTile{ascend::TileId{index}}});
    return ascend::TileId{index};
  }

  static constexpr ascend::VariableId kResult{0};
  static inline thread_local NativeCore* running;

  const Launch& launch_;
  const EntryInfo& entry_;
  ascend::Kernel& kernel_;
  ascend::sim::CoreState& state_;
  ascend::Block next_;
  int tiles_used_ = 0;
  absl::Status status_;
  std::unique_ptr<char[]> stack_{new char[kStackBytes]};
  ucontext_t own_, outside_;
};

}  // namespace

absl::StatusOr<std::shared_ptr<NativeKernel>> NativeKernel::Load(absl::string_view binary) {
  if (!absl::ConsumePrefix(&binary, kBinaryMagic)) return Fault("this is not a linked binary");
  auto kernel = std::make_shared<NativeKernel>();
  do {
    const absl::string_view line = binary.substr(0, binary.find('\n'));
    const std::pair<absl::string_view, absl::string_view> words = absl::StrSplit(line, ' ');
    size_t size;
    if (!absl::SimpleAtoi(words.second, &size) || line.size() + size >= binary.size()) {
      return Fault("the binary is cut short");
    }
    TJ_RETURN_IF_ERROR(kernel->AddObject(words.first, binary.substr(line.size() + 1, size)));
    binary.remove_prefix(line.size() + 1 + size);
  } while (!binary.empty());
  return kernel;
}

absl::Status NativeKernel::AddObject(absl::string_view entry, absl::string_view library) {
  // The loader tells libraries apart by path, so the descriptor stays open.
  auto& [file, handle] = libraries_.emplace_back(memfd_create("kernel", MFD_CLOEXEC), nullptr);
  if (write(file, library.data(), library.size()) != library.size()) return Fault("no memory");
  handle = dlopen(absl::StrCat("/proc/self/fd/", file).c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) return Fault(dlerror());
  const auto* info = static_cast<const EntryInfo*>(dlsym(handle, "entry_info"));
  const bool cube = absl::EndsWith(info->arch, "-cube");
  const auto* meeting = static_cast<const char*>(dlsym(handle, "meeting_entry"));
  if (meeting != nullptr && meeting != entry) return Fault("the meta section is another entry's");
  const bool is_half = absl::ConsumeSuffix(&entry, cube ? "_mix_aic" : "_mix_aiv");
  if (is_half && meeting == nullptr) return Fault("a half with no meta section may go unpaired");
  if (!name_.empty() && (!is_half || name_ != entry))
    return Fault("the entries are not one kernel");
  name_ = std::string(entry);
  halves_[static_cast<int>(cube ? Core::kCube : Core::kVector)] = info;
  return absl::OkStatus();
}

NativeKernel::~NativeKernel() {
  for (const auto& [file, handle] : libraries_) {
    if (handle != nullptr) dlclose(handle);
    close(file);
  }
}

absl::Status NativeKernel::Run(const Launch& launch) const {
  ascend::Program program{launch.chip, {{.name = name_}}};
  ascend::Kernel& kernel = program.kernels[0];
  for (size_t i = 0; i < launch.memory.size(); ++i) {
    kernel.buffers.push_back({absl::StrCat("block_", i), /*written=*/true});
  }
  const int64_t cores = ascend::kVectorCoresPerCluster * (launch.blocks + 1);
  const ascend::Body empty{std::vector<ascend::Tile>(cores * kTilesPerCore), {{"result"}}};
  if (half(Core::kCube)) kernel.cube = empty;
  if (half(Core::kVector)) kernel.vector = empty;

  std::map<std::tuple<Core, int64_t, int>, NativeCore> natives;
  ascend::SimOptions options;
  options.clusters = kernel.cube ? launch.blocks : (launch.blocks + 1) / 2;
  options.feed = [&](ascend::sim::CoreState& state) -> const ascend::Block* {
    const ascend::sim::CoreId& id = state.id();
    if (id.block >= launch.blocks) return nullptr;
    return natives
        .try_emplace({id.kind, id.block, id.sub_block}, launch, *half(id.kind), kernel, state)
        .first->second.Next();
  };
  if (kernel.cube && kernel.vector) kernel.handover = FindRing(*half(Core::kCube), launch);
  const absl::Status simulated = Simulate(program, {.buffers = launch.memory}, options);
  for (const auto& [id, native] : natives) TJ_RETURN_IF_ERROR(native.status());
  return simulated;
}

}  // namespace stand_in
