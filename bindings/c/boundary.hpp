// What every C function does: distrust its pointers, and turn exceptions into statuses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>

#include "nereid/nereid.h"
#include "support/fail.hpp"

namespace nereid::c {

/// Keeps the text of the exception that is being handled, and gives its status.
nereid_status record_exception() noexcept;

nereid_status guard(const auto& call) noexcept {
  try {
    call();
    return NEREID_OK;
  } catch (...) {
    return record_exception();
  }
}

template <class T>
T& given(std::string_view name, T* pointer) {
  if (pointer == nullptr) fail(ErrorCode::invalid_argument, "{} is NULL", name);
  return *pointer;
}

template <class T>
std::span<T> array(std::string_view name, T* first, std::int64_t count,
                   std::int64_t most = INT64_MAX) {
  require(count >= 0, "{} cannot have {} elements", name, count);
  require(count <= most, "{} can have {} elements at most, not {}", name, most, count);
  require(first != nullptr || count == 0, "{} is NULL, but should have {} elements", name, count);
  return {first, static_cast<std::size_t>(count)};
}

/// A caller built with a later header may pass more, so long as it leaves the rest out.
void check_other_size(std::string_view name, const void* start, std::size_t size,
                      std::size_t known);

/// What a struct that has grown took in the first header that had it.
template <class T>
constexpr std::size_t first_size = sizeof(T);
template <>
inline constexpr std::size_t first_size<nereid_flash_args> =
    offsetof(nereid_flash_args, batch_invariant);
template <>
inline constexpr std::size_t first_size<nereid_flash_shape> =
    offsetof(nereid_flash_shape, batch_invariant);
template <>
inline constexpr std::size_t first_size<nereid_runtime_options> =
    offsetof(nereid_runtime_options, interpret_chip);
template <>
inline constexpr std::size_t first_size<nereid_page_pool_options> =
    offsetof(nereid_page_pool_options, sliding_window);

/// For a struct that starts with its size. The fields that an earlier header lacks are left out.
template <class T>
const T& sized(std::string_view name, const T* pointer) {
  const std::size_t size = given(name, pointer).size;
  if (size == sizeof(T)) [[likely]]
    return *pointer;
  if (size == first_size<T>) {
    thread_local T completed = {};
    return *static_cast<T*>(std::memcpy(&completed, pointer, size));
  }
  check_other_size(name, pointer, size, sizeof(T));
  return *pointer;
}

/// `make` returns the new handle by value.
template <class Handle>
nereid_status create(Handle** handle, const auto& make) noexcept {
  return guard([&] {
    given("the place for the new handle", handle) = nullptr;
    *handle = new Handle(make());  // NOLINT(bugprone-unhandled-exception-at-new): `guard` catches.
  });
}

}  // namespace nereid::c
