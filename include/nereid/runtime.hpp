#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "nereid/config.hpp"

struct CUstream_st;

namespace nereid {

[[nodiscard]] NEREID_API std::string_view version();

/// A `CUstream` or `cudaStream_t`. Work runs in the stream's context. The null stream means the
/// thread's current context, or else the primary context of device 0.
using Stream = CUstream_st*;

enum class LogTopic : std::uint8_t { warning, kernel, tuning };
using LogCallback = std::function<void(LogTopic, std::string_view)>;

struct RuntimeOptions {
  /// Holds compiled kernels and tuning records. If empty, both live in memory only.
  std::string cache_dir{};
  /// Past this size, the kernels that were used longest ago leave the disk. 0 sets no limit.
  std::uint64_t max_cache_bytes = std::uint64_t{2} << 30;
  /// Runs kernels on the CPU, on host pointers.
  bool interpret = false;
  /// The interpreter's compiler and its flags, separated by spaces.
  std::string host_compiler = "c++ -O1";
  /// The path of libnvrtc. If empty, it is searched for.
  std::string nvrtc{};
  /// Tunes a shape that has no record at its first use, except during graph capture.
  bool autotune = false;
  /// Reads no kernel from the disk cache.
  bool always_compile = false;
  /// Makes a call that would have to load, compile or tune a kernel an error. See `prepare`.
  bool require_prepared = false;
  /// If above 0, attention kernels use at most this many multiprocessors.
  int max_multiprocessors = 0;
  /// May be called from any thread, but from one at a time.
  LogCallback log{};
  /// What the interpreter acts as: an architecture and its multiprocessors, as in "sm_89:128".
  /// With no count, it has those of a common GPU of that architecture.
  std::string interpret_chip = "sm_90a";

  /// The defaults, as the NEREID_* variables set them. Nothing else reads the environment.
  [[nodiscard]] NEREID_API static RuntimeOptions from_environment();
};

struct DeviceInfo {
  std::string name;
  std::string arch;         ///< Such as "sm_90a".
  int multiprocessors = 0;  ///< Of the context, which may have only a part of its GPU.
  bool interpreted = false;
};

/// The limits within which `prepare` loads every kernel that a call can reach.
struct Limits {
  std::int64_t max_batch = 1024;
  std::int64_t max_length = std::int64_t{1} << 20;  ///< Of one sequence, in tokens.
};

/// Owns the kernel caches and the tuning policy. Threads, streams and devices may share one.
class NEREID_API Runtime {
 public:
  explicit Runtime(RuntimeOptions options = RuntimeOptions::from_environment());
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  [[nodiscard]] const RuntimeOptions& options() const;
  [[nodiscard]] DeviceInfo device(Stream stream = nullptr);
  /// Every kernel loaded so far.
  [[nodiscard]] std::vector<KernelInfo> kernels() const;
  /// Waits for the work on a stream.
  void synchronize(Stream stream = nullptr);

  class NEREID_HIDDEN State;
  /// For the library's own operations.
  [[nodiscard]] State& state() { return *state_; }

 private:
  std::unique_ptr<State> state_;
};

}  // namespace nereid
