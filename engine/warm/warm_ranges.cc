#include "engine/warm/warm_ranges.h"

#include <algorithm>
#include <set>

#include "ir/graph/specialize.h"
#include "ir/support/status.h"

namespace tilejit::engine {
namespace {

constexpr int64_t kMaxProbes = 1 << 18;

class RangeSearch {
 public:
  using Probes = std::set<Probe>;

  RangeSearch(absl::Span<const SizeRange> ranges, ProbeSizes probe)
      : ranges_(ranges), probe_(probe), sizes_(ranges.size()) {}

  // Returns all that the ranges from `dim` on give, with the sizes before it as they are.
  absl::StatusOr<Probes> Cover(size_t dim) {
    if (dim == ranges_.size()) return ProbeOnce();
    Probes found;
    for (int64_t high = ranges_[dim].high; high >= ranges_[dim].low;) {
      const int64_t low = std::max(ranges_[dim].low, ir::LowestSize(ir::SizeClass(high)));
      TJ_ASSIGN_OR_RETURN(const Probes at_high, CoverAt(dim, high, found));
      if (low < high) {
        TJ_ASSIGN_OR_RETURN(const Probes at_low, CoverAt(dim, low, found));
        TJ_RETURN_IF_ERROR(Bisect(dim, {low, high}, at_low, at_high, found));
      }
      high = low - 1;
    }
    return found;
  }

 private:
  absl::StatusOr<Probes> CoverAt(size_t dim, int64_t size, Probes& found) {
    sizes_[dim] = size;
    TJ_ASSIGN_OR_RETURN(Probes probes, Cover(dim + 1));
    found.insert(probes.begin(), probes.end());
    return probes;
  }

  absl::Status Bisect(size_t dim, SizeRange range, const Probes& at_low, const Probes& at_high,
                      Probes& found) {
    if (range.high - range.low < 2 || at_low == at_high) return absl::OkStatus();
    const int64_t middle = range.low + (range.high - range.low) / 2;
    TJ_ASSIGN_OR_RETURN(const Probes at_middle, CoverAt(dim, middle, found));
    TJ_RETURN_IF_ERROR(Bisect(dim, {middle, range.high}, at_middle, at_high, found));
    return Bisect(dim, {range.low, middle}, at_low, at_middle, found);
  }

  absl::StatusOr<Probes> ProbeOnce() {
    TJ_ASSIGN_OR_RETURN(const Probe probe, probe_(sizes_));
    if (probe.is_valid) valid_.insert(probe);
    if (valid_.size() > kMaxWarmSpecializations) {
      return absl::OutOfRangeError(
          absl::StrCat("it needs more than ", kMaxWarmSpecializations, " specializations"));
    }
    if (++probes_ > kMaxProbes) {
      return absl::OutOfRangeError(absl::StrCat("it has more than ", kMaxProbes, " sizes to try"));
    }
    return Probes{probe};
  }

  const absl::Span<const SizeRange> ranges_;
  const ProbeSizes probe_;
  std::vector<int64_t> sizes_;
  Probes valid_;
  int64_t probes_ = 0;
};

}  // namespace

absl::Status CoverRanges(absl::Span<const SizeRange> ranges, ProbeSizes probe) {
  return RangeSearch(ranges, probe).Cover(0).status();
}

}  // namespace tilejit::engine
