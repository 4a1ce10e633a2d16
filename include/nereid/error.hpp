#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "nereid/export.h"

namespace nereid {

enum class ErrorCode : std::uint8_t {
  invalid_argument,  ///< A wrong shape, dtype, option or config.
  unsupported,       ///< A valid request that no kernel serves on this chip.
  no_device,         ///< No driver or no GPU, and the interpreter is off.
  no_compiler,       ///< A kernel must be compiled, and the compiler is missing.
  compile_failed,    ///< The message holds the compiler's log.
  not_prepared,      ///< A call missed under `RuntimeOptions::require_prepared`.
  device_failed,     ///< The driver or the interpreter reported a failure.
  bad_file,          ///< A file cannot be read, parsed or written.
  pool_full,         ///< A `PagePool` has too few free pages, and has changed nothing.
};

/// Every failure of the library. A call that rejects its arguments has launched nothing.
class NEREID_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace nereid
