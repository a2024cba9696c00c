#include "frontends/cli/inputs.h"

#include <algorithm>
#include <filesystem>

#include "absl/strings/match.h"

#include "engine/call/packing.h"
#include "frontends/cli/distributions.h"
#include "frontends/cli/progress.h"
#include "frontends/cli/setup.h"
#include "frontends/files/model_graph.h"
#include "ir/graph/specialize.h"
#include "ir/support/status.h"
#include "ir/support/suggest.h"

namespace tilejit::cli {
namespace {

std::string StoredName(const ir::Graph::Input& input) {
  return input.source.empty() ? input.name : files::ExpertName(input.source, /*expert=*/0);
}

}  // namespace

// A path may have '=' in it too, as in runs/lr=0.1/model.safetensors.
InputFile SplitInput(const std::string& argument) {
  const std::string name = argument.substr(0, argument.find('='));
  std::error_code error;
  if (name == argument || absl::StrContains(name, '/') ||
      std::filesystem::exists(argument, error)) {
    return {.path = argument};
  }
  return {name, argument.substr(name.size() + 1)};
}

absl::StatusOr<Inputs> Inputs::Load(const ir::Graph& graph, const Arguments& arguments,
                                    const Peers* peers) {
  const Progress progress("getting the tensors");
  TJ_ASSIGN_OR_RETURN(Inputs inputs, Find(graph, arguments, peers));
  if (inputs.missing_.empty()) return inputs;
  if (!arguments.seed) return inputs.NotGiven(graph.inputs()[inputs.missing_[0]]);
  TJ_RETURN_IF_ERROR(
      inputs.DrawMissing(*arguments.seed, std::vector<bool>(graph.inputs().size(), true)));
  return inputs;
}

absl::StatusOr<Inputs> Inputs::Find(const ir::Graph& graph, const Arguments& arguments,
                                    const Peers* peers) {
  TJ_ASSIGN_OR_RETURN(engine::Dims dims, ReadDims(graph, arguments.dims));
  Inputs inputs(graph, std::move(dims), peers);
  const std::string* unused = nullptr;
  for (const std::string& file : arguments.inputs) {
    TJ_ASSIGN_OR_RETURN(const bool is_used, inputs.AddFile(file));
    if (!is_used && !unused) unused = &file;
  }
  if (files::NamesModel(arguments.file)) inputs.model_ = files::ModelTensors(arguments.file);
  TJ_RETURN_IF_ERROR(inputs.FindStored(arguments.seed.has_value()));
  if (unused) return inputs.GivesNothing(*unused);
  return inputs;
}

absl::Status Inputs::PackFor(engine::Function& function) {
  TJ_ASSIGN_OR_RETURN(const std::vector<ir::Packing> packings, function.Packings(tensors_));
  packed_ = tensors_;
  for (size_t i = 0; i < packings.size(); ++i) {
    if (!packings[i]) continue;
    TJ_ASSIGN_OR_RETURN(packed_copies_.emplace_back(),
                        HostTensors::Allocate({{tensors_[i].dtype, tensors_[i].shape}}));
    packed_[i] = packed_copies_.back().views()[0];
    packed_[i].packing = packings[i];
    TJ_RETURN_IF_ERROR(engine::Repack(tensors_[i], packed_[i]));
  }
  return absl::OkStatus();
}

void Inputs::Redraw() {
  for (size_t i = 0; i < missing_.size(); ++i) {
    if (!graph_->inputs()[missing_[i]].is_weight) Draw(i);
  }
}

Inputs::Inputs(const ir::Graph& graph, engine::Dims dims, const Peers* peers)
    : graph_(&graph),
      dims_(std::move(dims)),
      tensors_(graph.inputs().size()),
      origins_(tensors_.size(), "random"),
      own_experts_(graph, peers ? peers->rank() : 0, peers ? peers->ranks() : 1) {}

absl::StatusOr<bool> Inputs::AddFile(const std::string& argument) {
  const auto [name, path] = SplitInput(argument);
  if (!name) {
    TJ_ASSIGN_OR_RETURN(const std::vector<absl::string_view> stored, store_.Add(path));
    return std::ranges::any_of(graph_->inputs(), [&](const ir::Graph::Input& input) {
      return std::ranges::any_of(stored, [&](auto it) { return files::NameMatches(it, input); });
    });
  }
  std::vector<absl::string_view> known;
  for (const ir::Graph::Input& input : graph_->inputs()) known.push_back(input.name);
  if (std::ranges::find(known, *name) == known.end()) {
    return BadInput("--in ", argument, ": ", graph_->file(), " has no input '", *name, "'",
                    ir::DidYouMean(*name, known));
  }
  if (path.empty()) return BadInput("--in ", argument, ": no file follows");
  TJ_RETURN_IF_ERROR(store_.AddAs(*name, path));
  return true;
}

// A checkpoint's shards need not be downloaded if random weights will do.
absl::StatusOr<std::optional<files::TensorStore::Found>> Inputs::FindInModel(int input,
                                                                             bool can_draw) {
  if (!graph_->inputs()[input].is_weight) return std::nullopt;
  auto found = model_.Find(graph_->inputs()[input]);
  if (!found.ok() && can_draw) return std::nullopt;
  return found;
}

absl::Status Inputs::FindStored(bool can_draw) {
  TJ_RETURN_IF_ERROR(own_experts_.ReadMaps(store_, dims_));
  for (size_t i = 0; i < tensors_.size(); ++i) {
    TJ_ASSIGN_OR_RETURN(auto found, own_experts_.Find(store_, i));
    if (!found) {
      TJ_ASSIGN_OR_RETURN(found, FindInModel(i, can_draw));
    }
    if (!found) {
      missing_.push_back(i);
      continue;
    }
    tensors_[i] = found->tensor;
    origins_[i] = found->origin;
    const absl::Status fits = dims_.Bind(i, tensors_[i].dtype, tensors_[i].shape);
    if (!fits.ok()) return BadInput(fits.message(), "\n  It was read from ", origins_[i], ".");
  }
  return absl::OkStatus();
}

absl::Status Inputs::NotGiven(const ir::Graph::Input& input) const {
  const std::string wanted = StoredName(input);
  return BadInput(graph_->Where(input.place), "no file holds '", input.name, "'",
                  input.source.empty() ? "" : absl::StrCat(" or '", wanted, "'"),
                  ir::DidYouMean(wanted, store_.Names()), "\n  Give it with --in ", input.name,
                  "=FILE.npy or --in FILE.safetensors, or fill it with --random SEED.");
}

absl::Status Inputs::GivesNothing(const std::string& argument) const {
  std::string example;
  for (int input : missing_) {
    const std::string wanted = StoredName(graph_->inputs()[input]);
    const std::string hint = ir::DidYouMean(wanted, store_.Names());
    if (example.empty() || !hint.empty()) example = absl::StrCat(", such as '", wanted, "'", hint);
    if (!hint.empty()) break;
  }
  return BadInput("--in ", argument, ": it holds no input of ", graph_->file(), example,
                  "\n  Leave it out, or name a tensor with --in NAME=FILE or with 'from'.");
}

absl::Status Inputs::DrawMissing(uint64_t seed, const std::vector<bool>& wanted) {
  std::erase_if(missing_, [&](int input) { return !wanted[input]; });
  TJ_RETURN_IF_ERROR(RequireDims(*graph_, dims_, Needed::kAll));
  std::vector<engine::TensorType> types;
  for (int input : missing_) {
    TJ_ASSIGN_OR_RETURN(const engine::Extents shape, dims_.InputShape(input));
    types.push_back({graph_->inputs()[input].dtype, shape});
  }
  ir::Specialization sizes;
  for (size_t dim = 0; dim < graph_->dim_names().size(); ++dim) {
    sizes.dims.push_back({.value = *dims_.value(dim)});
  }
  TJ_ASSIGN_OR_RETURN(const ir::PrimitiveGraph primitives, ir::Specialize(*graph_, sizes));
  const std::vector<Distribution> distributions = ChooseDistributions(*graph_, primitives);

  TJ_ASSIGN_OR_RETURN(random_, HostTensors::Allocate(types));
  for (size_t i = 0; i < missing_.size(); ++i) {
    const int input = missing_[i];
    tensors_[input] = random_.views()[i];
    sources_.emplace_back(seed, graph_->inputs()[input].name, distributions[input]);
    Draw(i);
  }
  return absl::OkStatus();
}

void Inputs::Draw(int index) {
  const engine::Tensor& tensor = random_.views()[index];
  sources_[index].Fill(tensor.dtype, files::ElementCount(tensor.shape), random_.data(index));
}

}  // namespace tilejit::cli
