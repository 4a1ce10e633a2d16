// What the C API's handles hold. Those that need their runtime share in owning it.
#pragma once

#include <memory>
#include <vector>

#include "nereid/buffer.hpp"
#include "nereid/page_pool.hpp"
#include "nereid/rope_frequencies.hpp"

// NOLINTBEGIN(readability-identifier-naming): these are C's names.
struct nereid_runtime {
  std::shared_ptr<nereid::Runtime> value;
};

struct nereid_config {
  nereid::Config value;
};

struct nereid_buffer {
  nereid::Buffer value;
};

struct nereid_rope_frequencies {
  nereid::RopeFrequencies value;
};

struct nereid_score_function {
  nereid::ScoreFunction value;
};

struct nereid_paged_plan {
  std::shared_ptr<nereid::Runtime> runtime;
  nereid::PagedPlan value;
};

struct nereid_page_pool {
  std::shared_ptr<nereid::Runtime> runtime;
  nereid::PagePool value;
  mutable std::vector<nereid::Extension> extensions{};  // Kept, so that a step allocates nothing.
  std::vector<nereid::Branch> branches{};
};
// NOLINTEND(readability-identifier-naming)
