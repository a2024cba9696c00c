#include <CLI/CLI.hpp>
#include <csignal>
#include <exception>
#include <iostream>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"

#include "cache/settings.h"
#include "frontends/cli/bus_error.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/print.h"
#include "frontends/text/dtype_names.h"
#include "ir/support/status.h"
#include "ir/support/suggest.h"

namespace tilejit::cli {
namespace {

constexpr int kMaxCalls = 1'000'000;

constexpr char kToolHelp[] = R"(Examples:
  tilejit run examples/granite.tj --in path/to/checkpoint --in x=x.npy --out y.safetensors
  tilejit bench examples/qwen3.tj --dim tokens=64 --dim hidden=2048 --dim inner=768
  tilejit run --help

Wherever a file is written, '-' means standard output.

Exit status: 0 done; 2 bad input or usage; 3 refused for this target; 4 a fault while running;
1 anything else.)";

constexpr char kRunHelp[] = R"(Examples:
  tilejit run examples/granite.tj --in path/to/checkpoint --in x=x.npy --out y.safetensors
  tilejit run examples/row_reductions.tj --random 1 --dim rows=4 --dim width=1000 --compare
  mpirun -n 4 tilejit run examples/ranks/qwen3.tj --in checkpoint --in x=x{rank}.npy --out y{rank})";

constexpr char kCompileHelp[] = R"(Examples:
  tilejit compile examples/row_reductions.tj --dim width=4096 --emit asm
  tilejit compile examples/qwen3.tj --target a2a3 --dim hidden=2048 --dim inner=768 \
      --emit pto --out kernels)";

constexpr char kCheckHelp[] = R"(Example:
  tilejit check examples/qwen3.tj)";

constexpr char kGraphHelp[] = R"(Examples:
  tilejit graph path/to/checkpoint --layer 12 --out layer.tj
  tilejit graph model.gguf --layer 12
  tilejit run model.gguf --layer 12 --in x=x.npy --out y.safetensors

As the last shows, the other commands take a model for a graph, and read its weights.)";

constexpr char kBenchHelp[] = R"(Example:
  tilejit bench examples/qwen3.tj --dim tokens=64 --dim hidden=2048 --dim inner=768 --threads 1)";

constexpr char kExplainHelp[] = R"(Examples:
  tilejit explain examples/qwen3_w8a8.tj --target a2a3 --dim tokens=128 --dim hidden=2048 \
      --dim inner=768 --out qwen3.html
  tilejit explain kernel.program --dim rows=4096

Times on Ascend are modelled, and need no weights but those that steer the routing.)";

constexpr char kWarmHelp[] = R"(Examples:
  tilejit warm examples/qwen3.tj --dim hidden=2048 --dim inner=768 --dim tokens=512 --out qwen3.warm
  tilejit warm qwen3.warm --cache-dir /opt/kernels

For a dynamic dimension, --dim gives the largest size; without one, every size is covered.)";

constexpr char kCacheHelp[] = R"(Examples:
  tilejit cache ls
  tilejit cache prune --cache-size 200M
  tilejit cache diff 3fa81c 9be207
  tilejit cache diff old-cache new-cache

With no argument, diff compares the two latest builds of each call in the cache.)";

constexpr char kReplayHelp[] = R"(Example:
  tilejit replay ~/.cache/tilejit/failures/20260101-120000-a1B2c3)";

constexpr char kDoctorHelp[] = R"(Examples:
  tilejit doctor
  git bisect run env PTO_ISA_ROOT=. tilejit doctor --target a2a3 --repeats 100

Exit status: 0 good; 1 bad; 125 cannot tell, as when the target has no card or does not compile.)";

int ExitStatus(const absl::Status& status) {
  if (absl::IsInvalidArgument(status)) return 2;
  if (absl::IsUnimplemented(status)) return 3;
  if (absl::IsAborted(status)) return 4;
  if (absl::IsCancelled(status)) return 125;
  return status.ok() ? 0 : 1;
}

// An option whose text `apply` takes in, or rejects.
CLI::Option* AddParsed(CLI::App& command, const std::string& name, const std::string& type,
                       const std::string& help,
                       std::function<absl::Status(const std::string&)> apply) {
  const auto callback = [name, apply](const std::string& text) {
    const absl::Status status = apply(text);
    if (!status.ok()) throw CLI::ValidationError(name, std::string(status.message()));
  };
  return command.add_option_function<std::string>(name, callback, help)
      ->type_name(type)
      ->take_last();
}

// CLI11 would read "010" as octal, and "-1" as a large unsigned number.
template <typename Number, typename Target>
void AddNumber(CLI::App& command, const std::string& name, const std::string& help, Number lowest,
               Number highest, Target& target) {
  AddParsed(command, name, "N", help, [lowest, highest, &target](const std::string& text) {
    Number value;
    if (!absl::SimpleAtoi(text, &value) || value < lowest || value > highest) {
      return BadInput("'", text, "' is not a whole number from ", lowest, " to ", highest);
    }
    target = value;
    return absl::OkStatus();
  });
}

CLI::App& AddCommand(CLI::App& tool, const char* name, const char* summary, const char* examples,
                     Arguments& arguments) {
  CLI::App& command = *tool.add_subcommand(name, summary)->footer(examples);
  command.add_option("FILE", arguments.file, "The file to read")->type_name("")->required();
  return command;
}

void AddLayer(CLI::App& command, Arguments& arguments) {
  AddNumber(command, "--layer",
            "A model's layer, from 0 (a checkpoint's default: the first with experts)", 0, INT_MAX,
            arguments.layer.index);
}

void AddCores(CLI::App& command, Arguments& arguments) {
  AddNumber(command, "--cores", "Ascend clusters to use (default: all)", 1, INT_MAX,
            arguments.engine.cores);
}

void AddCodeOptions(CLI::App& command, Arguments& arguments) {
  engine::Options& options = arguments.engine;
  AddParsed(command, "--target", "NAME", engine::TargetNames() + " (default: cpu)",
            [&options](const std::string& name) -> absl::Status {
              TJ_ASSIGN_OR_RETURN(options.target, engine::ParseTarget(name));
              return absl::OkStatus();
            });
  command.add_option("--dim", arguments.dims, "The size of a named dimension; repeats")
      ->type_name("NAME=N")
      ->allow_extra_args(false);
  AddLayer(command, arguments);
  AddCores(command, arguments);
  command.add_option("--cpu-isa", options.cpu_isa, "The newest instruction set, such as avx2")
      ->type_name("NAME");
  command.add_flag("--batch-invariant", options.batch_invariant,
                   "Make a token's bits independent of its batch mates");
  command.add_flag("--tune", options.tune, "Time a few schedules, and keep the fastest");
}

void AddCacheFolder(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--cache-dir", arguments.engine.cache_dir,
                  "Default: $TILEJIT_CACHE_DIR, else under $XDG_CACHE_HOME")
      ->type_name("DIR");
}

void AddCacheSize(CLI::App& command, Arguments& arguments) {
  AddParsed(command, "--cache-size", "SIZE", "Such as 200M. Default: $TILEJIT_CACHE_SIZE, else 1G",
            [&arguments](const std::string& text) -> absl::Status {
              TJ_ASSIGN_OR_RETURN(arguments.cache_size, cache::ParseSize(text));
              // To the engine, 0 would mean the default.
              arguments.engine.cache_max_bytes = std::max<int64_t>(*arguments.cache_size, 1);
              return absl::OkStatus();
            });
}

void AddEngineOptions(CLI::App& command, Arguments& arguments) {
  engine::Options& options = arguments.engine;
  AddCodeOptions(command, arguments);
  AddCacheFolder(command, arguments);
  AddCacheSize(command, arguments);
  command
      .add_option("--cache-layers", options.cache_layers,
                  "Read-only caches. Default: $TILEJIT_CACHE_LAYERS")
      ->type_name("DIR:DIR");
  AddParsed(command, "--fallback", "allow|never", "Whether Eigen may run what has no code",
            [&options](const std::string& word) {
              options.allow_fallback = word == "allow";
              if (word == "allow" || word == "never") return absl::OkStatus();
              return BadInput("'", word, "' is neither 'allow' nor 'never'");
            });
}

void AddInputOptions(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--in", arguments.inputs,
                  "A safetensors or GGUF file, a checkpoint folder, or NAME=FILE.npy; repeats")
      ->type_name("PATH")
      ->allow_extra_args(false);
  AddNumber(command, "--random", "Fill the tensors that are not given from this seed", uint64_t{0},
            UINT64_MAX, arguments.seed);
  AddNumber(command, "--threads", "Threads to use (default, or 0: one per CPU)", 0,
            engine::kMaxThreads, arguments.engine.threads);
}

void AddCallOptions(CLI::App& command, Arguments& arguments) {
  engine::Options& options = arguments.engine;
  AddInputOptions(command, arguments);
  AddEngineOptions(command, arguments);
  command.add_flag_callback(
      "--no-cache", [&options] { options.disk_cache = false; }, "Keep no code on disk");
  command.add_flag("--pack", arguments.pack, "First copy the weights into the target's own order");
}

void AddRun(CLI::App& tool, Arguments& arguments) {
  CLI::App& run = AddCommand(tool, "run", "Run a graph on tensors from files", kRunHelp, arguments);
  AddCallOptions(run, arguments);
  run.add_option("--out", arguments.out, "Write the outputs as safetensors")->type_name("FILE");
  run.add_option("--report", arguments.report, "Write counts and times as JSON")->type_name("FILE");
  run.add_flag("--compare", arguments.compare, "Run Eigen too, and report the difference");
  run.add_option("--trace", arguments.trace, "Write a Chrome trace")->type_name("FILE");
  run.add_option("--record", arguments.record, "Write a warm-up list of this call")
      ->type_name("FILE");
  run.add_flag_callback(
      "--frozen", [&arguments] { arguments.engine.on_miss = engine::OnMiss::kFrozen; },
      "Compile nothing: without cached code, fall back or fail");
  AddParsed(run, "--timeout", "SECONDS", "The longest wait for another rank (default: 60)",
            [&arguments](const std::string& text) {
              uint32_t seconds;
              if (!absl::SimpleAtoi(text, &seconds)) return BadInput("'", text, "' is not a count");
              arguments.ranks.timeout = std::chrono::seconds(seconds);
              return arguments.ranks.Check();
            });
}

void AddCompile(CLI::App& tool, Arguments& arguments) {
  CLI::App& compile =
      AddCommand(tool, "compile", "Show a stage of compiling a graph", kCompileHelp, arguments);
  compile
      .add_option("--emit", arguments.stage,
                  "graph or tile; for cpu, llvm or asm; for Ascend, program, pto or pto-ir")
      ->type_name("STAGE")
      ->required();
  compile.add_option("--out", arguments.out, "Write files here, and print their names")
      ->type_name("DIR");
  AddCodeOptions(compile, arguments);
}

void AddGraph(CLI::App& tool, Arguments& arguments) {
  CLI::App& graph = AddCommand(
      tool, "graph", "Write the graph of a model's layer from its config.json or GGUF file",
      kGraphHelp, arguments);
  AddLayer(graph, arguments);
  AddParsed(graph, "--dtype", "f32|f16|bf16", "In place of the checkpoint's type and quantization",
            [&arguments](const std::string& name) {
              arguments.layer.dtype = text::FindDType(name);
              if (arguments.layer.dtype && IsFloat(*arguments.layer.dtype)) return absl::OkStatus();
              return BadInput("'", name, "' is not f32, f16 or bf16");
            });
  graph.add_option("--out", arguments.out, "Write it here, and print nothing")->type_name("FILE");
}

void AddBench(CLI::App& tool, Arguments& arguments) {
  CLI::App& bench =
      AddCommand(tool, "bench", "Time a graph beside the Eigen fallback", kBenchHelp, arguments);
  // Timing the fallback against itself would mislead, so it takes an explicit --fallback allow.
  arguments.engine.allow_fallback = false;
  arguments.seed = 0;
  AddCallOptions(bench, arguments);
  AddNumber(bench, "--calls", "Timed calls of each (default: a few seconds' worth)", 1, kMaxCalls,
            arguments.calls);
  bench.add_flag("--json", arguments.json, "Print one JSON object");
}

void AddExplain(CLI::App& tool, Arguments& arguments) {
  CLI::App& explain =
      AddCommand(tool, "explain", "Show a graph's kernels, and where their time goes", kExplainHelp,
                 arguments);
  arguments.seed = 0;
  AddCodeOptions(explain, arguments);
  AddInputOptions(explain, arguments);
  explain.add_option("--out", arguments.out, "The page to write (default: FILE's name, in .html)")
      ->type_name("FILE");
  explain.add_option("--without", arguments.without, "Turn off a choice of the Ascend compiler")
      ->check(CLI::IsMember({"mixing", "merging", "folding"}))
      ->allow_extra_args(false);
  explain.add_flag("--pack", arguments.pack, "Pack the weights first");
  explain.add_flag("--json", arguments.json, "Print one JSON object; a page needs --out");
}

void AddWarm(CLI::App& tool, Arguments& arguments) {
  CLI::App& warm = AddCommand(tool, "warm", "Fill the cache from a graph or a warm-up list",
                              kWarmHelp, arguments);
  AddEngineOptions(warm, arguments);
  warm.add_option("--out", arguments.out, "Write the list, for a server to read")
      ->type_name("FILE");
  warm.add_flag("--json", arguments.json, "Print one JSON object");
}

void AddCache(CLI::App& tool, Arguments& arguments) {
  CLI::App& cache = *tool.add_subcommand("cache", "Look after the disk cache")->footer(kCacheHelp);
  cache.require_subcommand(1);
  AddCacheFolder(cache, arguments);
  cache.add_subcommand("ls", "List the entries, the latest used first")->fallthrough();
  cache.add_subcommand("verify", "Read every entry, and fail if one is of no use")->fallthrough();
  AddCacheSize(
      *cache.add_subcommand("prune", "Remove drafts, bad entries and what is past the size")
           ->fallthrough(),
      arguments);
  cache.add_subcommand("diff", "Show which kernels changed between two builds, and why")
      ->fallthrough()
      ->add_option("ENTRY", arguments.entries,
                   "Two caches, or the starts of two names that ls shows")
      ->type_name("")
      ->expected(2);
}

void AddReplay(CLI::App& tool, Arguments& arguments) {
  CLI::App& replay =
      AddCommand(tool, "replay", "Run a failure's folder on the simulator", kReplayHelp, arguments);
  AddCores(replay, arguments);
}

void AddDoctor(CLI::App& tool, Arguments& arguments) {
  CLI::App& doctor = *tool.add_subcommand("doctor", "Show what each target lacks, and test a card")
                          ->footer(kDoctorHelp);
  AddParsed(doctor, "--target", "NAME", "Only this one, which must be ready",
            [&arguments](const std::string& name) -> absl::Status {
              TJ_ASSIGN_OR_RETURN(arguments.only_target, engine::ParseTarget(name));
              return absl::OkStatus();
            });
  AddNumber(doctor, "--repeats", "Runs of each probe (default: 3)", 1, kMaxCalls,
            arguments.repeats);
  doctor.add_option("--only", arguments.only, "Only the probes whose names hold this")
      ->type_name("TEXT");
  AddCores(doctor, arguments);
}

absl::Status RunCacheAction(const CLI::App& cache, const Arguments& arguments) {
  if (cache.got_subcommand("ls")) return CacheList(arguments);
  if (cache.got_subcommand("verify")) return CacheVerify(arguments);
  return cache.got_subcommand("prune") ? CachePrune(arguments) : CacheDiff(arguments);
}

absl::Status UsageError(const CLI::App& tool, const CLI::ParseError& error) {
  const CLI::App* chosen = &tool;
  std::string see = "\nSee 'tilejit ";
  while (!chosen->get_subcommands().empty()) {
    chosen = chosen->get_subcommands()[0];
    see += chosen->get_name() + " ";
  }
  see += "--help'.";
  const std::vector<std::string> strays = tool.remaining(/*recurse=*/true);
  if (strays.empty()) return BadInput(error.what(), see);

  std::vector<std::string> known;
  for (const CLI::App* command : chosen->get_subcommands({})) known.push_back(command->get_name());
  const bool wants_command = !known.empty();
  for (const CLI::Option* option : chosen->get_options()) known.push_back(option->get_name());
  return BadInput(wants_command ? "unknown command '" : "unexpected argument '", strays[0], "'",
                  ir::DidYouMean(strays[0], {known.begin(), known.end()}), see);
}

absl::Status Main(int argc, char** argv) {
  CLI::App tool("Compiles and runs graphs of fused ops, such as mixture-of-experts layers.",
                "tilejit");
  tool.footer(kToolHelp)->require_subcommand(1)->set_version_flag("--version", TILEJIT_VERSION);
  Arguments run, compile, check, graph, bench, explain, warm, cache, replay, doctor;
  AddRun(tool, run);
  AddCompile(tool, compile);
  AddLayer(AddCommand(tool, "check", "Check graph text, tile IR or an Ascend program", kCheckHelp,
                      check),
           check);
  AddGraph(tool, graph);
  AddBench(tool, bench);
  AddExplain(tool, explain);
  AddWarm(tool, warm);
  AddCache(tool, cache);
  AddReplay(tool, replay);
  AddDoctor(tool, doctor);
  if (argc == 1) return BadInput("no command given\n", tool.help());
  try {
    tool.parse(argc, argv);
  } catch (const CLI::Success& help_or_version) {
    tool.exit(help_or_version);
    return absl::OkStatus();
  } catch (const CLI::ParseError& error) {
    return UsageError(tool, error);
  }
  if (tool.got_subcommand("run")) return Run(run);
  if (tool.got_subcommand("compile")) return Compile(compile);
  if (tool.got_subcommand("explain")) return Explain(explain);
  if (tool.got_subcommand("graph")) return WriteGraph(graph);
  if (tool.got_subcommand("replay")) return Replay(replay);
  if (tool.got_subcommand("doctor")) return Doctor(doctor);
  if (tool.got_subcommand("warm")) return Warm(warm);
  if (tool.got_subcommand("cache")) return RunCacheAction(*tool.get_subcommand("cache"), cache);
  return tool.got_subcommand("check") ? Check(check) : Bench(bench);
}

}  // namespace
}  // namespace tilejit::cli

int main(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);  // Past a file size limit, fail the write and clean up.
  tilejit::cli::ExitOnLostMapping(tilejit::cli::ExitStatus(tilejit::Fault()));
  absl::Status status;
  try {
    status = tilejit::cli::Main(argc, argv);
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("out of memory");
  } catch (const std::exception& error) {
    status = absl::UnknownError(error.what());
  }
  if (!std::cout.flush()) status.Update(absl::UnknownError("cannot write to standard output"));
  if (!status.ok()) tilejit::cli::PrintMessage("error", status.message());
  return tilejit::cli::ExitStatus(status);
}
