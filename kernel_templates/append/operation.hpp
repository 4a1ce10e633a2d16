#pragma once

#include "kernel_templates/catalog.hpp"
#include "nereid/append.hpp"

namespace nereid {

[[nodiscard]] const JitKernel& append_kernel();
[[nodiscard]] Key key_of(const PagedShape& shape, const AppendArgs& args);
[[nodiscard]] std::vector<Key> append_keys(const PagedShape& shape, const Limits& limits);
[[nodiscard]] std::vector<Key> append_keys(const RotaryAppendShape& shape, const Limits& limits);
[[nodiscard]] std::unique_ptr<Trial> append_trial(Runtime& runtime, const Key& key, Stream stream);
[[nodiscard]] CatalogEntry append_entry();

}  // namespace nereid
