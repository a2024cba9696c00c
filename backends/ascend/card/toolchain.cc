#include "backends/ascend/card/toolchain.h"

#include <unistd.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

#include "backends/ascend/card/pto_headers.h"
#include "backends/ascend/check/check.h"
#include "backends/ascend/program/text.h"
#include "backends/ascend/pto/print_pto.h"
#include "ir/support/status.h"

namespace tilejit::ascend::card {
namespace {

constexpr unsigned kMostJobs = 8;
constexpr absl::string_view kLinkFlags[] = {"-m", "aicorelinux", "-Ttext=0", "-static", "-n"};

bool CanRun(const std::string& path) { return access(path.c_str(), X_OK) == 0; }

absl::string_view ArchOf(Chip chip) { return chip == Chip::kA2A3 ? "dav-c220" : "dav-c310"; }

std::string ObjectOf(const Kernel& kernel, Core core) {
  return absl::StrCat(kernel.name, ".", Name(core), ".o");
}

// On one line, and without the folder of the install.
std::string VersionIn(absl::string_view output) {
  std::vector<absl::string_view> kept;
  for (absl::string_view line : absl::StrSplit(output, '\n', absl::SkipWhitespace())) {
    if (!absl::StartsWith(line, "InstalledDir:")) kept.push_back(absl::StripAsciiWhitespace(line));
  }
  return absl::StrJoin(kept, "; ");
}

}  // namespace

absl::StatusOr<Toolchain> Toolchain::Find(Chip chip, const Settings& settings) {
  Toolchain toolchain(chip, settings.compile_limit);
  TJ_RETURN_IF_ERROR(toolchain.Locate(settings));
  TJ_RETURN_IF_ERROR(toolchain.Identify());
  return toolchain;
}

absl::Status Toolchain::Locate(const Settings& settings) {
  const auto home = std::ranges::find_if(
      settings.cann_homes, [](const std::string& path) { return CanRun(path + "/bin/ccec"); });
  if (home == settings.cann_homes.end()) {
    return Refused("the CANN compiler, bin/ccec, is not under ",
                   absl::StrJoin(settings.cann_homes, ", "),
                   "; install the CANN toolkit, and set ASCEND_HOME_PATH");
  }
  compiler_ = *home + "/bin/ccec";
  linker_ = *home + "/bin/ld.lld";
  if (!CanRun(linker_)) return Refused(linker_, " is missing; install the CANN toolkit again");
  headers_ = (settings.pto_isa.empty() ? *home : settings.pto_isa) + "/include";
  if (access((headers_ + "/pto/pto-inst.hpp").c_str(), R_OK) == 0) return absl::OkStatus();
  return Refused("the PTO-ISA headers are not in ", headers_,
                 "/pto; set PTO_ISA_ROOT to a checkout of pto-isa");
}

absl::Status Toolchain::Identify() {
  TJ_ASSIGN_OR_RETURN(const PtoHeaders headers, PtoHeaders::Read(headers_));
  TJ_RETURN_IF_ERROR(headers.CheckFit(chip_));
  header_digests_ = headers.Digests();
  library_keeps_credits_ = chip_ == Chip::kA5 && headers.A5RingStartsEmpty();
  TJ_ASSIGN_OR_RETURN(const WorkFolder folder, WorkFolder::Create());
  Command versions[] = {{"--version", {compiler_, "--version"}},
                        {"--version", {linker_, "--version"}}};
  TJ_RETURN_IF_ERROR(RunCommands(absl::MakeSpan(versions), folder, /*jobs=*/2, limit_));
  key_ = absl::StrCat("compiler: ", VersionIn(versions[0].output),
                      "\nlinker: ", VersionIn(versions[1].output), "\nflags: ", ArchOf(chip_), " ",
                      absl::StrJoin(Flags(), " "), " / ", absl::StrJoin(kLinkFlags, " "),
                      "\nheaders: ", Digest(header_digests_), "\n");
  return absl::OkStatus();
}

// The flags with which the vendor's runtime builds its kernels. Kernels flush the scalar cache
// themselves, so the compiler must not.
std::vector<std::string> Toolchain::Flags() const {
  std::vector<std::string> flags = {"-c", "-O3", "-x", "cce", "-std=c++17", "--cce-aicore-only"};
  for (const char* option :
       {"-cce-aicore-stack-size=0x8000", "-cce-aicore-function-stack-size=0x8000",
        "-cce-aicore-record-overflow=false", "-cce-aicore-addr-transform",
        "-cce-aicore-dcci-insert-for-scalar=false"}) {
    flags.insert(flags.end(), {"-mllvm", option});
  }
  if (chip_ == Chip::kA5) flags.insert(flags.end(), {"-mllvm", "-cce-vf-aa-between-iters=true"});
  flags.push_back(chip_ == Chip::kA5 ? "-DREGISTER_BASE" : "-DMEMORY_BASE");
  if (library_keeps_credits_) flags.emplace_back("-DTILEJIT_LIBRARY_CREDITS");
  return flags;
}

// The runtime pairs the halves of a mixed kernel by the ends of their names.
Command Toolchain::CompileCommand(const Kernel& kernel, Core core, absl::string_view source) const {
  const bool cube = core == Core::kCube;
  const absl::string_view half = !(kernel.cube && kernel.vector) ? ""
                                 : cube                          ? "_mix_aic"
                                                                 : "_mix_aiv";
  const std::string file = absl::StrCat(kernel.name, Bundle::kSource);
  Command command{file, Flags()};
  command.arguments.insert(command.arguments.begin(), compiler_);
  // Or a5's compiler writes a meta section of its own, which the runtime takes in place of ours.
  if (chip_ == Chip::kA5 && !half.empty()) {
    command.arguments.insert(command.arguments.end(),
                             {"-mllvm", "-cce-dyn-kernel-stack-size=false"});
  }
  command.arguments.insert(
      command.arguments.end(),
      {absl::StrCat("--cce-aicore-arch=", ArchOf(chip_), cube ? "-cube" : "-vec"),
       absl::StrCat("-D", kernel.name, "=", SymbolOf(kernel.name, source), half), "-I" + headers_,
       "-I" + headers_ + "/pto", "-o", ObjectOf(kernel, core), file});
  return command;
}

absl::Status Toolchain::Build(absl::string_view text, Bundle& bundle) const {
  TJ_ASSIGN_OR_RETURN(const Program program, ParseProgram(text, Bundle::kProgram));
  TJ_RETURN_IF_ERROR(CheckProgram(program, Bundle::kProgram));
  TJ_ASSIGN_OR_RETURN(const WorkFolder folder, WorkFolder::Create());
  bundle.Add(Bundle::kProgram, std::string(text));
  bundle.Add(Bundle::kToolchain, key_);
  bundle.Add(Bundle::kHeaders, header_digests_);

  std::vector<Command> compiles, links;
  for (const Kernel& kernel : program.kernels) {
    TJ_ASSIGN_OR_RETURN(const std::string source, PrintPto(chip_, kernel));
    bundle.Add(absl::StrCat(kernel.name, Bundle::kSource), source);
    TJ_RETURN_IF_ERROR(folder.Write(bundle.files.back().file_name, source));
    Command link{absl::StrCat(kernel.name, Bundle::kBinary), {linker_}};
    for (absl::string_view flag : kLinkFlags) link.arguments.emplace_back(flag);
    link.arguments.insert(link.arguments.end(), {"-o", link.subject});
    for (Core core : {Core::kCube, Core::kVector}) {
      if (!kernel.body(core)) continue;
      compiles.push_back(CompileCommand(kernel, core, source));
      link.arguments.push_back(ObjectOf(kernel, core));
    }
    links.push_back(std::move(link));
  }

  const int jobs = std::min(std::thread::hardware_concurrency(), kMostJobs);
  for (std::vector<Command>* step : {&compiles, &links}) {
    const absl::Status status = RunCommands(absl::MakeSpan(*step), folder, jobs, limit_);
    if (status.ok()) continue;
    std::string log;
    for (const Command& command : *step) {
      absl::StrAppend(&log, absl::StrJoin(command.arguments, " "), "\n", command.output);
    }
    bundle.Add("compiler.log", std::move(log));
    return status;
  }
  for (const Command& link : links) {
    TJ_ASSIGN_OR_RETURN(std::string binary, folder.Read(link.subject));
    if (binary.empty()) return Refused(linker_, " has left ", link.subject, " empty");
    bundle.Add(link.subject, std::move(binary));
  }
  return absl::OkStatus();
}

// Any failure but a refusal may pass, so it is not remembered.
absl::StatusOr<std::shared_ptr<const Toolchain>> LazyToolchain::Get() {
  const std::lock_guard lock(mutex_);
  if (found_.ok() || absl::IsUnimplemented(found_.status())) return found_;
  absl::StatusOr<Toolchain> toolchain = Toolchain::Find(chip_, settings_);
  if (!toolchain.ok()) return found_ = toolchain.status();
  return found_ = std::make_shared<const Toolchain>(*std::move(toolchain));
}

absl::Status LazyToolchain::Build(absl::string_view program, Bundle& bundle, std::string& key) {
  for (int attempt = 0; attempt < 2; ++attempt) {
    const absl::StatusOr<std::shared_ptr<const Toolchain>> before = Get();
    TJ_RETURN_IF_ERROR(Prefixed(before.status(), "the code is not in the cache, and "));
    key = (*before)->key();
    bundle = {};
    const absl::Status status = (*before)->Build(program, bundle);
    if (!status.ok() && !absl::IsUnimplemented(status)) return status;
    const absl::StatusOr<Toolchain> after = Toolchain::Find(chip_, settings_);
    if (after.ok() && after->key() == key) return status;
    const std::lock_guard lock(mutex_);
    found_ = absl::UnknownError("the toolchain has changed");
  }
  return absl::UnavailableError("the compiler or its headers keep changing; try again later");
}

}  // namespace tilejit::ascend::card
