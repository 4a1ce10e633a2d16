#include "tests/operations/attention_support.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "operations/attention/shape_class.hpp"

namespace nereid::test {
namespace {

constexpr int head_dim = 128;
constexpr int page_size = 16;

bool has(Path path) {
  const Chip chip = Chip::named(runtime().device().arch);
  if (path == Path::hopper) return chip.has_wgmma();
  return path != Path::paged_tma || chip.has_tma();
}

/// Slots past the last key hold NaN.
Tensor tokens(Workspace& workspace, const Problem& problem,
              const std::function<double(int)>& value) {
  const int slots = hw::round_up(problem.keys + 1, page_size);
  std::vector<double> values(std::size_t{head_dim} * slots, NAN);
  for (int key = 0; key < problem.keys; ++key)
    std::fill_n(&values[std::size_t{head_dim} * key], head_dim, value(key));
  return workspace.filled(problem.dtype, {slots / page_size, 1, page_size, head_dim}, values);
}

}  // namespace

std::vector<Path> paths() {
  std::vector<Path> all = {Path::hopper, Path::mma, Path::paged_tma, Path::paged_copies};
  std::erase_if(all, [&](Path path) { return !has(path); });
  return all;
}

std::vector<Path> flash_paths() {
  std::vector<Path> all = paths();
  std::erase_if(all, [](Path path) { return path >= Path::paged_tma; });
  return all;
}

std::vector<Path> paged_paths() {
  std::vector<Path> all = paths();
  std::erase_if(all, [](Path path) { return path < Path::paged_tma; });
  return all;
}

std::string name_of(Path path) {
  return std::array{"hopper", "mma.sync", "paged by TMA", "paged by cp.async"}.at(
      static_cast<int>(path));
}

const Config* config_of(Path path) {
  static const std::array<Config, 4> configs = {Config{{{"USE_WGMMA", 1}}},
                                                Config{{{"USE_WGMMA", 0}}},
                                                Config{{{"USE_TMA", 1}}}, Config{{{"USE_TMA", 0}}}};
  return &configs.at(static_cast<int>(path));
}

Answer solve(Path path, const Problem& problem) {
  Workspace workspace(runtime());
  const int queries = problem.queries;
  const Tensor q = workspace.filled(problem.dtype, {queries, 1, head_dim}, std::array{problem.q});
  const PagedCache cache = {tokens(workspace, problem, problem.k),
                            tokens(workspace, problem, problem.v)};
  const Tensor out = workspace.poisoned(usual_out_dtype(problem.dtype), {queries, 1, head_dim});
  const Tensor lse = workspace.poisoned(Dtype::f32, {queries, 1});

  if (path < Path::paged_tma) {
    const auto contiguous = [&](const Tensor& pool) {
      return Tensor(pool.data(), pool.dtype(), {1, problem.keys, 1, head_dim});
    };
    flash_attention(runtime(), {.q = q.unsqueeze(0),
                                .k = contiguous(cache.k),
                                .v = contiguous(cache.v),
                                .out = out.unsqueeze(0),
                                .lse = lse.transpose(0, 1).unsqueeze(0),
                                .causal = problem.causal,
                                .scale = problem.scale,
                                .scoring = problem.scoring,
                                .scales = problem.scales,
                                .config = config_of(path)});
  } else {
    std::vector<double> pages(cache.k.size(0));
    std::iota(pages.begin(), pages.end(), 0);
    std::vector<double> lengths(queries, problem.keys);
    for (int query = 0; problem.causal && query < queries; ++query)
      lengths[query] = std::max(problem.keys - queries + query + 1, 0);
    PagedPlan plan(runtime(), {problem.dtype, 1, 1, head_dim, page_size});
    paged_attention(plan,
                    {.q = q,
                     .cache = cache,
                     .block_table = workspace.filled(Dtype::i32, {queries, cache.k.size(0)}, pages),
                     .lengths = workspace.filled(Dtype::i32, {queries}, lengths),
                     .out = out,
                     .lse = lse,
                     .scale = problem.scale,
                     .scoring = problem.scoring,
                     .scales = problem.scales,
                     .config = config_of(path)});
    runtime().synchronize();
    plan.check();
  }
  const auto column = [&](int index) { return workspace.download(out.select(2, index)).values(); };
  CHECK(std::ranges::equal(column(0), column(head_dim - 1), [](double first, double last) {
    return first == last || (std::isnan(first) && std::isnan(last));
  }));
  return {column(0), workspace.download(lse).values()};
}

void check_everywhere(const Problem& problem, const std::vector<double>& wanted) {
  for (const Path path : paths()) {
    const std::vector<double> out = solve(path, problem).out;
    REQUIRE(out.size() == wanted.size());
    for (std::size_t row = 0; row < out.size(); ++row) {
      INFO(name_of(path), " in ", std::string(name_of(problem.dtype)), ", row ", row, ": ",
           out[row], " for ", wanted[row]);
      const double allowed = problem.dtype == Dtype::f32
                                 ? 5e-6 * std::abs(wanted[row])
                                 : unit_in_last_place(usual_out_dtype(problem.dtype), wanted[row]);
      CHECK(std::abs(out[row] - wanted[row]) <= allowed);
    }
  }
}

}  // namespace nereid::test
