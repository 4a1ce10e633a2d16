// Takes the interpreter's place in a build without it.
#include "jit/interpreter/interpreter.hpp"
#include "support/fail.hpp"

namespace nereid::jit {

std::shared_ptr<Device> open_interpreter(const RuntimeOptions& /*options*/) {
  fail(ErrorCode::unsupported,
       "NEREID_INTERPRET is set, but this build has no interpreter. Unset it, or configure with "
       "-DNEREID_WITH_INTERPRETER=ON");
}

}  // namespace nereid::jit
