// The page pool. A function checks where its result goes before it changes the pool.
#include <vector>

#include "bindings/c/convert.hpp"

using namespace nereid;
using namespace nereid::c;

namespace {

auto& pool_of(auto* pool) { return given("pool", pool).value; }

PagePoolSize size_of(const nereid_page_pool_options& in) {
  return {.layers = or_default(in.layers, PagePoolSize{}.layers),
          .pages = in.pages,
          .max_length = in.max_length,
          .max_batch = in.max_batch,
          .max_tokens = in.max_tokens,
          .sliding_window = in.sliding_window};
}

std::span<const Extension> extensions_of(const nereid_page_pool* pool,
                                         const nereid_extension* extensions, int count) {
  std::vector<Extension>& converted = given("pool", pool).extensions;
  converted.clear();
  for (const auto& [sequence, tokens] : array("extensions", extensions, count))
    converted.push_back({SequenceId{sequence}, tokens});
  return converted;
}

std::span<const Branch> branches_of(nereid_page_pool* pool, const nereid_branch* branches,
                                    int count) {
  std::vector<Branch>& converted = given("pool", pool).branches;
  converted.clear();
  for (const nereid_branch& in : array("branches", branches, count)) {
    converted.push_back(
        {SequenceId{in.sequence}, in.drafts, array("accepted", in.accepted, in.accepted_count)});
  }
  return converted;
}

nereid_paged_batch views_of(const PagedBatch& batch) {
  return {.positions = view_of(batch.positions),
          .slots = view_of(batch.slots),
          .lengths = view_of(batch.lengths),
          .query_offsets = view_of(batch.query_offsets),
          .page_offsets = view_of(batch.page_offsets),
          .block_table = view_of(batch.block_table)};
}

}  // namespace

nereid_status nereid_page_pool_create(nereid_runtime* runtime, const nereid_paged_shape* shape,
                                      const nereid_page_pool_options* options, nereid_stream stream,
                                      nereid_page_pool** pool) {
  return create(pool, [&] {
    const auto& owner = given("runtime", runtime).value;
    FunctionTensors tensors;
    return nereid_page_pool{owner,
                            {*owner, shape_of(sized("shape", shape), tensors),
                             size_of(sized("options", options)), stream}};
  });
}

void nereid_page_pool_destroy(nereid_page_pool* pool) { delete pool; }

nereid_status nereid_page_pool_cache(const nereid_page_pool* pool, int32_t layer,
                                     nereid_paged_cache* cache) {
  return guard([&] {
    const auto [k, v] = pool_of(pool).cache(layer);
    given("cache", cache) = {view_of(k), view_of(v)};
  });
}

nereid_status nereid_page_pool_allocate(nereid_page_pool* pool, nereid_sequence* sequence) {
  return guard([&] {
    nereid_sequence& out = given("sequence", sequence);
    out = static_cast<nereid_sequence>(pool_of(pool).allocate());
  });
}

nereid_status nereid_page_pool_fork(nereid_page_pool* pool, nereid_sequence parent,
                                    nereid_sequence* sequence) {
  return guard([&] {
    nereid_sequence& out = given("sequence", sequence);
    out = static_cast<nereid_sequence>(pool_of(pool).fork(SequenceId{parent}));
  });
}

nereid_status nereid_page_pool_truncate(nereid_page_pool* pool, nereid_sequence sequence,
                                        int32_t length) {
  return guard([&] { pool_of(pool).truncate(SequenceId{sequence}, length); });
}

nereid_status nereid_page_pool_keep_branches(nereid_page_pool* pool, const nereid_branch* branches,
                                             int32_t count) {
  return guard([&] { pool_of(pool).keep_branches(branches_of(pool, branches, count)); });
}

nereid_status nereid_page_pool_free(nereid_page_pool* pool, nereid_sequence sequence) {
  return guard([&] { pool_of(pool).free(SequenceId{sequence}); });
}

nereid_status nereid_page_pool_extend(nereid_page_pool* pool, const nereid_extension* extensions,
                                      int32_t count, nereid_paged_batch* batch) {
  return guard([&] {
    nereid_paged_batch& out = given("batch", batch);
    out = views_of(pool_of(pool).extend(extensions_of(pool, extensions, count)));
  });
}

nereid_status nereid_page_pool_padded_batch(const nereid_page_pool* pool, int32_t sequences,
                                            int32_t tokens, nereid_paged_batch* batch) {
  return guard(
      [&] { given("batch", batch) = views_of(pool_of(pool).padded_batch(sequences, tokens)); });
}

nereid_status nereid_page_pool_length(const nereid_page_pool* pool, nereid_sequence sequence,
                                      int32_t* length) {
  return guard([&] { given("length", length) = pool_of(pool).length(SequenceId{sequence}); });
}

nereid_status nereid_page_pool_free_pages(const nereid_page_pool* pool, int32_t* pages) {
  return guard([&] { given("pages", pages) = pool_of(pool).free_pages(); });
}

nereid_status nereid_page_pool_pages_needed(const nereid_page_pool* pool,
                                            const nereid_extension* extensions, int32_t count,
                                            int64_t* pages) {
  return guard([&] {
    given("pages", pages) = pool_of(pool).pages_needed(extensions_of(pool, extensions, count));
  });
}
