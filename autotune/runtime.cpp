#include "autotune/runtime_state.hpp"
#include "jit/gpu.hpp"
#include "jit/interpreter/interpreter.hpp"
#include "support/fail.hpp"

namespace nereid {
namespace {

/// A server may change its working directory after it has made its runtime.
RuntimeOptions with_absolute_cache_dir(RuntimeOptions options) {
  if (options.cache_dir.empty()) return options;
  std::error_code error;
  const std::string relative = options.cache_dir;
  options.cache_dir = std::filesystem::absolute(relative, error);
  if (error) fail(ErrorCode::bad_file, "cannot locate {}: {}", relative, error.message());
  return options;
}

}  // namespace

std::string_view version() { return NEREID_VERSION; }

Runtime::State::State(Runtime& owner, RuntimeOptions options)
    : owner_(owner),
      options_(with_absolute_cache_dir(std::move(options))),
      log_(options_.log),
      disk_(options_, log_) {
  try {
    std::ignore = Chip::named(options_.interpret_chip);  // Not only at the first call.
  } catch (const Error& error) {
    fail(ErrorCode::invalid_argument,
         "NEREID_INTERPRET_CHIP (interpret_chip) is {:?}, and {}. Write it as sm_89 or sm_89:128",
         options_.interpret_chip, error.what());
  }
}

autotune::Dispatcher& Runtime::State::find_or_open(std::uint64_t context, Stream stream) {
  {
    const std::shared_lock lock(mutex_);
    if (const auto found = dispatchers_.find(context); found != dispatchers_.end()) [[likely]] {
      recent_.store(&*found, std::memory_order_release);
      return found->second;
    }
  }
  return adopt(context, options_.interpret ? jit::open_interpreter(options_)
                                           : jit::open_gpu(stream, options_));
}

autotune::Dispatcher& Runtime::State::adopt(std::uint64_t context,
                                            const std::shared_ptr<jit::Device>& device) {
  const std::scoped_lock adopting(adopting_);
  if (!dispatchers_.contains(context)) {
    // A new dispatcher reads its records, for which calls in other contexts must not wait.
    decltype(dispatchers_) opened;
    opened.try_emplace(context, owner_, context, device, disk_, log_);
    const std::scoped_lock lock(mutex_);
    dispatchers_.merge(opened);
  }
  return dispatchers_.at(context);
}

Runtime::Runtime(RuntimeOptions options)
    : state_(std::make_unique<State>(*this, std::move(options))) {}

Runtime::~Runtime() = default;

const RuntimeOptions& Runtime::options() const { return state_->options_; }

DeviceInfo Runtime::device(Stream stream) { return state_->dispatcher(stream).device()->info(); }

void Runtime::synchronize(Stream stream) {
  state_->dispatcher(stream).device()->synchronize(stream);
}

std::vector<KernelInfo> Runtime::kernels() const {
  const std::shared_lock lock(state_->mutex_);
  std::vector<KernelInfo> all;
  for (auto& [context, dispatcher] : state_->dispatchers_) {
    const std::vector<KernelInfo> loaded = dispatcher.kernels().list();
    all.insert(all.end(), loaded.begin(), loaded.end());
  }
  return all;
}

}  // namespace nereid
