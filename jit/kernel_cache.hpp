#pragma once

#include <sys/types.h>

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "jit/device.hpp"
#include "jit/disk_cache.hpp"

namespace nereid::jit {

struct LoadedKernel {
  std::unique_ptr<Kernel> kernel;
  KernelInfo info;
};

/// The kernels loaded on one device. They stay until the cache goes, since a graph may hold them.
class KernelCache {
 public:
  KernelCache(Device& device, DiskCache& disk, Log& log)
      : device_(device), disk_(disk), log_(log) {}

  /// From memory, else from disk, else by compiling. Threads that ask for the same kernel build it
  /// once, and those that ask for others do not wait.
  [[nodiscard]] const LoadedKernel& get(const KernelSpec& spec);
  [[nodiscard]] bool is_loaded(const KernelSpec& spec) const;
  [[nodiscard]] std::vector<KernelInfo> list() const;

 private:
  struct Slot {
    /// By process, since a forked child would wait for good for a thread that it does not have.
    std::map<pid_t, std::mutex> building;
    std::unique_ptr<LoadedKernel> loaded;  // Written under both locks.
  };

  [[nodiscard]] LoadedKernel load(const KernelSpec& spec);
  [[nodiscard]] LoadedKernel find_or_build(const KernelSpec& spec);
  [[nodiscard]] std::unique_ptr<Kernel> load_or_rebuild(const KernelSpec& spec,
                                                        DiskCache::Result& found);

  Device& device_;
  DiskCache& disk_;
  Log& log_;
  mutable std::mutex mutex_;
  std::map<std::string, Slot> slots_;
};

}  // namespace nereid::jit
