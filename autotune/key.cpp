#include "autotune/key.hpp"

#include <algorithm>
#include <vector>

#include "support/fail.hpp"

namespace nereid::autotune {

Key::Key(std::initializer_list<Field> shape, std::initializer_list<Field> more,
         std::initializer_list<Field> sizes)
    : shape_count_(shape.size() + more.size()), count_(shape_count_ + sizes.size()) {
  require(count_ <= fields_.size(), "a tuning key has {} fields at most", fields_.size());
  auto* next = std::ranges::copy(more, std::ranges::copy(shape, fields_.begin()).out).out;
  for (const Field& size : sizes) *next++ = {size.name, bucket(std::get<std::int64_t>(size.value))};
}

const jit::Constant& Key::at(std::string_view name) const {
  const auto all = fields();
  const auto found = std::ranges::find(all, name, &Field::name);
  require(found != all.end(), "the tuning key has no field {}", name);
  return found->value;
}

std::size_t Key::hash() const {
  std::size_t hash = 0;
  for (const Field& field : fields()) {
    const auto bits = [](auto value) { return static_cast<std::size_t>(value); };
    hash = hash * 1000003 + std::visit(bits, field.value);
  }
  return hash;
}

bool Key::operator==(const Key& other) const {
  return std::ranges::equal(fields(), other.fields(), {}, &Field::value, &Field::value);
}

std::string to_string(const Key& key) {
  std::vector<std::string> words;
  for (const auto& [name, value] : key.shape()) {
    if (value != jit::Constant{0})
      words.push_back(fmt::format("{}={}", name, jit::to_string(value)));
  }
  for (const auto& [name, value] : key.sizes()) {
    words.push_back(fmt::format("{}<={}", name, jit::to_string(value)));
  }
  return fmt::format("{}", fmt::join(words, " "));
}

}  // namespace nereid::autotune
