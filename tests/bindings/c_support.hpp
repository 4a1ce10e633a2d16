// For tests of the C API.
#pragma once

#include <memory>

#include "nereid/nereid.h"
#include "tests/harness/support.hpp"

namespace nereid::test {

/// A struct of the C API, with nothing set but its size.
template <class T>
T blank() {
  T value{};
  value.size = sizeof(T);
  return value;
}

inline void ok(nereid_status status) {
  REQUIRE_MESSAGE(status == NEREID_OK, std::string(nereid_last_error()));
}

inline void check_status(nereid_status status, nereid_status wanted, std::string_view words) {
  CHECK_MESSAGE(status == wanted, std::string(words));
  check_words(nereid_last_error(), {words});
}

inline void check_invalid(nereid_status status, std::string_view words) {
  check_status(status, NEREID_INVALID_ARGUMENT, words);
}

template <class Handle>
using Owned = std::unique_ptr<Handle, void (*)(Handle*)>;

template <class Handle>
Owned<Handle> owned(auto create, void (*destroy)(Handle*), auto... arguments) {
  Handle* handle = nullptr;
  ok(create(arguments..., &handle));
  return {handle, destroy};
}

/// On the suite's device, with its cache unless the options name one.
inline Owned<nereid_runtime> c_runtime(
    nereid_runtime_options chosen = blank<nereid_runtime_options>()) {
  const std::string cache_dir = options().cache_dir;
  if (chosen.cache_dir == nullptr) chosen.cache_dir = cache_dir.c_str();
  chosen.interpret = on_gpu() ? NEREID_OFF : NEREID_ON;
  chosen.autotune = NEREID_OFF;
  return owned(nereid_runtime_create, nereid_runtime_destroy, &chosen);
}

inline nereid_paged_shape c_paged_shape() {
  auto shape = blank<nereid_paged_shape>();
  shape.dtype = NEREID_F16;
  shape.q_heads = 4;
  shape.kv_heads = 2;
  shape.head_dim = 64;
  return shape;
}

inline Owned<nereid_paged_plan> c_plan(nereid_runtime* runtime, const nereid_paged_shape& shape) {
  return owned(nereid_paged_plan_create, nereid_paged_plan_destroy, runtime, &shape, nullptr);
}

inline Owned<nereid_page_pool> c_pool(nereid_runtime* runtime) {
  const nereid_paged_shape shape = c_paged_shape();
  const nereid_page_pool_options room{.size = sizeof(room),
                                      .layers = 2,
                                      .pages = 4,
                                      .max_length = 100,
                                      .max_batch = 3,
                                      .max_tokens = 80,
                                      .sliding_window = 0};
  return owned(nereid_page_pool_create, nereid_page_pool_destroy, runtime, &shape, &room, nullptr);
}

}  // namespace nereid::test
