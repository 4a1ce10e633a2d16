#include <algorithm>

#include "operations/trials/catalog.hpp"

namespace nereid {
namespace {

struct Pair final : Trial {
  [[nodiscard]] Key key() const override { return trials[0]->key(); }
  [[nodiscard]] std::size_t copies() const override {
    return 2 * std::max(trials[0]->copies(), trials[1]->copies());
  }
  Accuracy check(const Config* config) override {
    const Accuracy first = trials[0]->check(config);
    return first.passed() ? trials[1]->check(config) : first;
  }
  void launch(const Config* config, std::size_t copy, Stream stream) override {
    trials[copy % 2]->launch(config, copy / 2 % trials[copy % 2]->copies(), stream);
  }

  std::array<std::unique_ptr<Trial>, 2> trials;
};

/// Paged sequences keep the longest length, which is the table's. Packed ones keep their total.
Workload other_balance(Workload workload) {
  std::vector<Sequence>& all = workload.sequences;
  const auto longest = std::ranges::max_element(all, {}, &Sequence::keys);
  const bool is_even = 2 * std::ranges::min(all, {}, &Sequence::keys).keys > longest->keys;
  for (Sequence& each : all) {
    if (&each == &*longest) continue;
    if (workload.attends_over_pages()) {
      each.keys = std::max({is_even ? each.keys / 8 : longest->keys, each.queries,
                            workload.shared_prefix + (workload.op == "step" ? each.queries : 0)});
    } else if (is_even) {
      *longest = {longest->queries + each.queries / 4, longest->keys + each.keys / 4};
      each = {each.queries - each.queries / 4, each.keys - each.keys / 4};
    }
  }
  return workload;
}

}  // namespace

std::unique_ptr<Trial> with_both_balances(
    const Workload& workload, const std::function<std::unique_ptr<Trial>(const Workload&)>& make) {
  const bool has_lengths =
      workload.attends_over_pages() || (workload.op == "flash" && workload.features.packed);
  const Workload other = has_lengths ? other_balance(workload) : workload;
  if (other.sequences == workload.sequences) return make(workload);
  auto pair = std::make_unique<Pair>();
  pair->trials = {make(workload), make(other)};
  return pair;
}

}  // namespace nereid
