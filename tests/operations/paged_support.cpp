#include "tests/operations/paged_support.hpp"

#include <algorithm>
#include <cstdlib>

#include "operations/trials/reference.hpp"

namespace nereid::test {

PagedCall::PagedCall(Runtime& runtime, const std::vector<PagedRequest>& requests)
    : workspace(runtime), plan(runtime, shape) {
  const int page_size = shape.page_size;
  const auto sequences = std::ssize(requests);
  const int width = std::ranges::max(requests, {}, &PagedRequest::keys).keys / page_size + 2;
  std::vector<double> table(sequences * width, -1);
  std::vector<double> lengths;
  std::vector<double> offsets = {0};
  std::vector<int> filled;  // For each page.
  for (const auto& [queries, keys, parent, shared] : requests) {
    for (int page = 0; page * page_size < keys; ++page) {
      const bool own = page >= shared / page_size;
      table[lengths.size() * width + page] =
          own ? static_cast<double>(filled.size()) : table[parent * width + page];
      if (own) filled.push_back(std::min(keys - page * page_size, page_size));
    }
    lengths.push_back(keys);
    offsets.push_back(offsets.back() + queries);
  }
  filled.push_back(0);

  const auto pool = [&] {
    const Tensor pages =
        workspace.normal(Dtype::bf16, {std::ssize(filled), 1, page_size, shape.head_dim});
    for (int page = 0; page < std::ssize(filled); ++page) {
      if (filled[page] < page_size)
        workspace.poison(pages.select(0, page).slice(1, filled[page], page_size));
    }
    return pages;
  };
  const auto queries = static_cast<int>(offsets.back());
  args.cache = {pool(), pool()};
  args.q = workspace.normal(Dtype::bf16, {queries, shape.q_heads, shape.head_dim});
  args.block_table = workspace.filled(Dtype::i32, {sequences, width}, table);
  args.lengths = workspace.filled(Dtype::i32, {sequences}, lengths);
  args.out = workspace.poisoned(Dtype::bf16, {queries, shape.q_heads, shape.head_dim});
  args.lse = workspace.poisoned(Dtype::f32, {queries, shape.q_heads});
  if (std::ranges::count(requests, 1, &PagedRequest::queries) != sequences) {
    args.query_offsets = workspace.filled(Dtype::i32, {sequences + 1}, offsets);
  }
}

std::vector<double> PagedCall::run() {
  workspace.poison(args.out);
  workspace.poison(args.lse);
  paged_attention(plan, args);
  return workspace.download(args.out).values();
}

void PagedCall::run_and_check() {
  run();
  check_accuracy(compare(workspace, args, reference_for(workspace, args)));
  plan.check();
}

std::size_t PagedCall::nans_in_rows(int begin, int end) const {
  return workspace.download(args.out.slice(0, begin, end)).count_nans();
}

void PagedCall::set(const Tensor& integers, const std::vector<double>& values) {
  workspace.copy(integers, workspace.filled(integers.dtype(), {std::ssize(values)}, values));
}

Runtime& narrow_runtime() {
  static Runtime narrow([] {
    RuntimeOptions few = options();
    few.max_multiprocessors = 3;
    return few;
  }());
  return narrow;
}

void for_each_call(const std::function<void(Runtime&)>& check) {
  const char* wanted = std::getenv("CALLS_PER_KERNEL");
  const int calls = wanted != nullptr ? std::stoi(wanted) : 3;
  for (int call = 1; call <= calls; ++call) check(call % 3 == 0 ? runtime() : narrow_runtime());
}

void for_each_class(int first, int end, const std::function<void(int)>& check) {
  for (int number = first; number < end; ++number) {
    SUBCASE(std::to_string(number).c_str()) { check(number); }
  }
}

}  // namespace nereid::test
