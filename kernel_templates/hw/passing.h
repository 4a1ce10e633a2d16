// Compares a kernel's parameters with those that its launcher passes.
#pragma once

namespace nereid::hw {

/// Types with the same code are passed in the same way.
template <class T>
constexpr int passing_code = sizeof(T);
template <class T>
inline constexpr int passing_code<T*> = 0;
template <>
inline constexpr int passing_code<float> = -4;
template <>
inline constexpr int passing_code<double> = -8;

template <class Function>
struct Passing;

template <class... Parameters>
struct Passing<void(Parameters...)> {
  static constexpr int count = sizeof...(Parameters);

  template <class Passed>
  static constexpr bool takes(int index) {
    const int codes[] = {passing_code<Parameters>..., 0};
    return index < count && codes[index] == passing_code<Passed>;
  }
};

}  // namespace nereid::hw
