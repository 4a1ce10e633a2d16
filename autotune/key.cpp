#include "nereid/key.hpp"

#include <cstring>
#include <mutex>
#include <set>
#include <vector>

#include "jit/kernel_spec.hpp"
#include "support/fail.hpp"
#include "support/lasting.hpp"

namespace nereid {
namespace {

[[gnu::noinline]] bool have_equal_fields(std::span<const KernelConstant> one,
                                         std::span<const KernelConstant> other) {
  return std::ranges::equal(one, other);
}

}  // namespace

Literal Literal::interned(std::string_view name) {
  static auto& mutex = lasting<std::mutex>();
  static auto& names = lasting<std::set<std::string, std::less<>>>();
  const std::scoped_lock lock(mutex);
  if (const auto known = names.find(name); known != names.end()) return Literal(*known);
  jit::check_identifier(name);
  return Literal(*names.emplace(name).first);
}

void Key::fail_on_count() {
  fail(ErrorCode::invalid_argument, "a key has {} constants and sizes at most", capacity);
}

void Key::fail_on_size(KernelConstant size) {
  fail(ErrorCode::invalid_argument, "{} is in the key, so it must be a size, but is {}",
       size.name(), jit::to_string(size.value()));
}

void Key::set_size(std::size_t index, std::int64_t size) {
  require(index < size_count_, "the key has only {} sizes", size_count_);
  KernelConstant changed = fields_[index];
  changed.bits_ = size;
  fields_[index] = rounded_up(changed);
  if (index < exact_.size()) exact_[index] = size;
}

Constant Key::at(std::string_view name) const {
  const auto fields = all();
  const auto found = std::ranges::find_if(fields, [&](const KernelConstant& field) {
    // Most differ at once, and need not be measured.
    return (name.empty() || *field.name_ == name.front()) && field.name() == name;
  });
  require(found != fields.end(), "the key has no constant or size named {}", name);
  return found->value();
}

std::int64_t Key::number(std::string_view name) const { return jit::number_in(at(name), name); }

Dtype Key::dtype(std::string_view name) const { return jit::dtype_in(at(name), name); }

std::size_t Key::hash() const {
  std::size_t hash = 0;
  for (const KernelConstant& field : all()) hash = hash * 1000003 + field.bits_;
  return hash;
}

bool Key::operator==(const Key& other) const {
  if (size_count_ != other.size_count_ || count_ != other.count_) return false;
  // Keys from one place in a program have their names at the same addresses.
  static_assert(std::has_unique_object_representations_v<KernelConstant>);
  return std::memcmp(fields_.data(), other.fields_.data(), all().size_bytes()) == 0 ||
         have_equal_fields(all(), other.all());
}

std::string to_string(const Key& key) {
  std::vector<std::string> words;
  for (const KernelConstant& constant : key.constants()) {
    if (constant.value() != Constant{0})
      words.push_back(fmt::format("{}={}", constant.name(), jit::to_string(constant.value())));
  }
  for (const KernelConstant& size : key.sizes())
    words.push_back(fmt::format("{}<={}", size.name(), jit::to_string(size.value())));
  return fmt::format("{}", fmt::join(words, " "));
}

}  // namespace nereid
