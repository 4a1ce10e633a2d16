#include "jit/kernel_cache.hpp"

#include <unistd.h>

#include <chrono>

#include "jit/triton_launcher.hpp"
#include "support/fail.hpp"

namespace nereid::jit {
namespace {

std::string identity(const KernelSpec& spec) {
  return fmt::format("{} {} {} {} {} {} {} {} {} {}", spec.name, spec.path,
                     to_string(spec.constants), spec.threads, spec.shared_bytes, spec.max_registers,
                     spec.starts_early, spec.cluster_blocks, spec.cooperative, spec.files);
}

}  // namespace

const LoadedKernel& KernelCache::get(const KernelSpec& spec) {
  std::unique_lock lock(mutex_);
  Slot& slot = slots_[identity(spec)];
  std::mutex& builder = slot.building[getpid()];
  lock.unlock();

  const std::scoped_lock building(builder);
  if (!slot.loaded) {
    auto loaded = std::make_unique<LoadedKernel>(load(spec));
    lock.lock();
    slot.loaded = std::move(loaded);
  }
  return *slot.loaded;
}

bool KernelCache::is_loaded(const KernelSpec& spec) const {
  const std::scoped_lock lock(mutex_);
  const auto slot = slots_.find(identity(spec));
  return slot != slots_.end() && slot->second.loaded;
}

std::vector<KernelInfo> KernelCache::list() const {
  const std::scoped_lock lock(mutex_);
  std::vector<KernelInfo> infos;
  for (const auto& [name, slot] : slots_) {
    if (slot.loaded) infos.push_back(slot.loaded->info);
  }
  return infos;
}

// The key leaves out the compiler's version, so an entry may be too new for this driver.
std::unique_ptr<Kernel> KernelCache::load_or_rebuild(const KernelSpec& spec,
                                                     DiskCache::Result& found) {
  std::string refusal;
  try {
    return device_.load(spec, found.entry.build.binary);
  } catch (const Error& error) {
    refusal =
        fmt::format("{}, compiled by {}: {}", spec.name, found.entry.build.compiler, error.what());
    if (found.compiled) throw Error(error.code(), refusal);
  }
  try {
    found = disk_.build(spec, device_.toolchain());
  } catch (const Error& error) {
    fail(error.code(), "{}. So {}", refusal, error.what());
  }
  return load_or_rebuild(spec, found);
}

LoadedKernel KernelCache::find_or_build(const KernelSpec& spec) {
  if (spec.triton_folder.find) {
    const std::string folder = spec.triton_folder.find();
    return {std::make_unique<TritonLauncher>(device_, TritonEntry::read(folder)),
            {spec.name, to_string(spec.constants), folder}};
  }
  DiskCache::Result found = disk_.find_or_build(spec, device_.toolchain());
  std::unique_ptr<Kernel> kernel = load_or_rebuild(spec, found);
  return {std::move(kernel), {spec.name, found.entry.constants, found.entry.key, found.compiled}};
}

LoadedKernel KernelCache::load(const KernelSpec& spec) {
  const auto start = std::chrono::steady_clock::now();
  auto [kernel, info] = find_or_build(spec);
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;
  info.milliseconds = took.count();
  log_(LogTopic::kernel, "{} {} in {:.1f} ms: {}", info.compiled ? "compiled" : "loaded", info.name,
       info.milliseconds, info.constants);
  return {std::move(kernel), std::move(info)};
}

}  // namespace nereid::jit
