#pragma once

#include "kernel_templates/catalog.hpp"
#include "nereid/paged.hpp"

namespace nereid {

[[nodiscard]] const autotune::Operation& decode_operation();
[[nodiscard]] autotune::Key key_of(const PagedShape& shape, const PagedArgs& args);
[[nodiscard]] std::vector<autotune::Key> decode_keys(const PagedShape& shape, const Limits& limits);
[[nodiscard]] std::unique_ptr<autotune::Trial> decode_trial(Runtime& runtime,
                                                            const autotune::Key& key,
                                                            Stream stream);
[[nodiscard]] CatalogEntry decode_entry();

}  // namespace nereid
