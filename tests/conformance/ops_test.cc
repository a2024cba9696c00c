#include <algorithm>
#include <iterator>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"

#include "frontends/text/parse.h"
#include "ir/ops/op_table.h"
#include "ir/support/status.h"
#include "tests/conformance/cases.h"
#include "tests/conformance/fixture.h"
#include "tests/conformance/harness/subject.h"
#include "tests/support/status_matchers.h"

namespace tilejit::conformance {
namespace {

constexpr int kPoints = std::size(kEdgeSizes);

std::vector<Case> AllCases() {
  std::vector<Case> all;
  for (auto family :
       {ElementwiseCases, RowCases, MatmulCases, AttentionCases, ExpertCases, ViewCases}) {
    for (const Case& one : family()) all.push_back(one);
  }
  return all;
}

std::string TextOf(const Case& one, int variant) {
  std::vector<std::string> types = absl::StrSplit(one.types[variant], ' ');
  return absl::StrReplaceAll(one.text, {{"$0", types.front()}, {"$1", types.back()}}) + "\n";
}

// Over all the points each dimension takes each edge size, and no two are large or equal at once.
Sizes SizesAt(int point) {
  const auto size = [&](int shift) { return kEdgeSizes[(point + shift) % kPoints]; };
  return {{"m", size(0)}, {"n", size(7)}, {"k", size(4)}};
}

// Runs one graph at some of the points, with the first `dynamic_dims` of its dimensions dynamic.
absl::Status Sweep(const Target& target, std::string text, int dynamic_dims,
                   const std::vector<int>& points, int layout, Sharpness& sharpness) {
  TJ_ASSIGN_OR_RETURN(const ir::Graph graph, text::ParseGraph(text, "graph"));
  for (int dim = 0; dim < dynamic_dims && dim < graph.dim_names().size(); ++dim) {
    absl::StrAppend(&text, "dynamic ", graph.dim_names()[dim], "\n");
  }
  TJ_ASSIGN_OR_RETURN(Subject subject, Subject::Make(target.options, text));
  for (int point : points) {
    const absl::Status status =
        subject.Check(SizesAt(point), {static_cast<Layout>(layout % kLayouts)}, point, sharpness);
    TJ_RETURN_IF_ERROR(Prefixed(status, text));
  }
  return absl::OkStatus();
}

// One graph of a case, and where it runs.
struct Trial {
  int variant;
  int dynamic_dims;
  std::vector<int> points;
  int layout;
};

bool IsEmptyAt(int point) {
  return std::ranges::any_of(SizesAt(point), [](const auto& size) { return size.second == 0; });
}

// Each type meets every size with dynamic dimensions, which takes few compiles. The types then
// share out the sizes again, as static ones. A thinned target takes a share of both, which moves on
// from one case to the next.
std::vector<Trial> TrialsOf(const Target& target, const Case& one) {
  static const std::vector<Case> cases = AllCases();
  const int turn =
      (std::ranges::find(cases, one.name, &Case::name) - cases.begin()) + target.name.size();
  const int variants = one.types.size();
  // Cases differ in which layout meets which type or size.
  const int shift = one.name.size();
  std::vector<int> all_points;
  // Under qemu each launch is a process, so a case takes a quarter of the sizes.
  const int stride = target.on_qemu() ? 4 : 1;
  for (int point = shift % stride; point < kPoints; point += stride) all_points.push_back(point);

  std::vector<Trial> trials;
  for (int variant : target.Share(variants, turn)) {
    trials.push_back({variant, 3, all_points, variant == 0 ? 0 : variant + shift});
  }
  std::vector<int> points = target.Share(kPoints, turn);
  if (std::ranges::all_of(points, IsEmptyAt)) ++points.back();
  // These start with a type that the trials above have not had, if there is one.
  int variant = trials.back().variant;
  for (int point : points) {
    variant = (variant + 1) % variants;
    trials.push_back({variant, point % 3 == 0, {point}, point + shift});
  }
  return trials;
}

class OpTest : public TestOnTarget<std::tuple<Target, Case>> {};

TEST_P(OpTest, MatchesTheReference) {
  const auto& [target, one] = GetParam();
  Sharpness sharpness;
  for (const auto& [variant, dynamic_dims, points, layout] : TrialsOf(target, one)) {
    EXPECT_TRUE(
        Passes(target, one.name,
               Sweep(target, TextOf(one, variant), dynamic_dims, points, layout, sharpness)));
  }
  if (!target.refuses.contains(one.name)) {
    EXPECT_GT(sharpness.share(), 0.75);
  }
}

INSTANTIATE_TEST_SUITE_P(Conformance, OpTest,
                         testing::Combine(testing::ValuesIn(Targets()),
                                          testing::ValuesIn(AllCases())),
                         [](const auto& info) {
                           return std::get<0>(info.param).name + "_" + std::get<1>(info.param).name;
                         });

TEST(ThinningTest, LeavesEveryTargetTheMainTypesAndEverySize) {
  for (const Target& target : Targets()) {
    SCOPED_TRACE(target.name);
    std::set<int> static_points;
    for (auto family : {ElementwiseCases, RowCases, MatmulCases}) {
      std::set<std::string> types;
      for (const Case& one : family()) {
        bool has_static_elements = false;
        for (const Trial& trial : TrialsOf(target, one)) {
          if (trial.dynamic_dims == 3 || !IsEmptyAt(trial.points[0])) {
            types.insert(one.types[trial.variant].substr(0, one.types[trial.variant].find(' ')));
          }
          if (trial.dynamic_dims == 3) continue;
          static_points.insert(trial.points[0]);
          has_static_elements |= !IsEmptyAt(trial.points[0]);
        }
        EXPECT_TRUE(has_static_elements) << one.name;
      }
      EXPECT_THAT(types, testing::IsSupersetOf({"f32", "f16", "bf16", "i8"})) << family()[0].name;
    }
    EXPECT_GE(static_points.size(), kPoints - 3);  // Three have a size of 0.
  }
}

TEST(TargetsTest, OnlyThoseThatTheHostHasRunHere) {
  const auto runs = [](const char* isa) {
    return Target{.options = {.target = engine::Target::kCpu, .cpu_isa = isa}}.WhyNotHere().empty();
  };
  EXPECT_NE(runs("sse2"), runs("neon"));
#ifdef __x86_64__
  EXPECT_EQ(runs("avx512"), __builtin_cpu_supports("avx512vl") != 0);
  EXPECT_EQ(runs("avx512-bf16"), __builtin_cpu_supports("avx512bf16") != 0);
#endif
}

TEST(CasesTest, UseEveryParameterOfEveryOp) {
  std::set<const ir::ParamDef*> used;
  for (const Case& one : AllCases()) {
    for (int variant = 0; variant < one.types.size(); ++variant) {
      ASSERT_OK_AND_ASSIGN(const ir::Graph graph, text::ParseGraph(TextOf(one, variant), one.name));
      for (const ir::Graph::Call& call : graph.calls()) {
        for (int i = 0; i < call.arguments.size(); ++i) {
          const ir::ParamDef& param = call.op->params[i];
          if (call.arguments[i] != param.default_value) used.insert(&param);
        }
      }
    }
  }
  for (const ir::OpGroup& group : ir::OpTable()) {
    for (const ir::OpDef& op : group.ops) {
      for (const ir::ParamDef& param : op.params) {
        EXPECT_TRUE(used.contains(&param)) << "no case gives " << op.name << " its " << param.name;
      }
    }
  }
}

}  // namespace
}  // namespace tilejit::conformance
