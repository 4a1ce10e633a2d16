#include "nereid/key.hpp"

#include <vector>

#include "jit/kernel_spec.hpp"
#include "support/fail.hpp"

namespace nereid {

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
}

Constant Key::at(std::string_view name) const {
  const auto fields = all();
  const auto found = std::ranges::find(fields, name, &KernelConstant::name);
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
  return size_count_ == other.size_count_ && std::ranges::equal(all(), other.all());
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
