#include "tools/nereid/tune_worker.hpp"

namespace nereid::cli {

std::unique_ptr<Runtime> open_tuning_runtime(RuntimeOptions options) {
  return std::make_unique<Runtime>(std::move(options));
}

}  // namespace nereid::cli
