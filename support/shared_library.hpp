#pragma once

#include <dlfcn.h>

#include <string>

namespace nereid {

/// Sets `function` to a symbol of a library from `dlopen`. Returns whether it is there.
template <class Function>
bool find_symbol(void* library, const char* name, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, name));
  return function != nullptr;
}

/// Why this thread's last `dlopen` or `dlsym` failed.
inline std::string loader_error() {
  const char* message = dlerror();
  return message == nullptr ? "no reason given" : message;
}

}  // namespace nereid
