#include "jit/interpreter/interpreter.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "jit/interpreter/block.hpp"
#include "jit/interpreter/host_compiler.hpp"
#include "jit/interpreter/tensor_map.hpp"
#include "support/fail.hpp"
#include "support/files.hpp"
#include "support/parallel.hpp"
#include "support/shared_library.hpp"

namespace nereid::jit {
namespace {

class HostKernel final : public Kernel {
 public:
  HostKernel(const KernelSpec& spec, std::string_view binary, const Chip& chip)
      : name_(spec.name),
        chip_(chip),
        threads_(spec.threads),
        shared_bytes_(spec.shared_bytes),
        file_(memfd_create(name_.c_str(), MFD_CLOEXEC), "a file in memory") {
    if (shared_bytes_ > chip_.shared_bytes) {
      fail(ErrorCode::device_failed, "{} needs {} bytes of shared memory, and a block of {} has {}",
           name_, shared_bytes_, chip_.arch(), chip_.shared_bytes);
    }
    file_.write(binary);
    // Not /proc/self, which a debugger would take for its own.
    const std::string path = fmt::format("/proc/{}/fd/{}", getpid(), file_.descriptor());
    library_.reset(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL));
    if (!library_ || !find_symbol(library_.get(), (name_ + "_entry").c_str(), entry_)) {
      fail(ErrorCode::device_failed, "the interpreter cannot load {}: {}", name_, loader_error());
    }
  }

  [[nodiscard]] int resident_clusters(int blocks) const override {
    return chip_.has_clusters() && blocks <= chip_.largest_cluster ? chip_.multiprocessors / blocks
                                                                   : 0;
  }

  void launch_grid(const Grid& grid, int cluster_blocks, const void* const* arguments,
                   Stream /*stream*/) const override {
    if (cluster_blocks > largest_cluster()) {
      fail(ErrorCode::device_failed, "{}: an {} with {} multiprocessors has no clusters of {}",
           name_, chip_.arch(), chip_.multiprocessors, cluster_blocks);
    }
    const Grid all{grid.x * cluster_blocks, grid.y, grid.z};
    parallel_for(grid.x * grid.y * grid.z, [&](std::size_t program) {
      interpreter::Cluster cluster(cluster_blocks, shared_bytes_);
      cluster.run([&](int rank) {
        const std::size_t index = program * cluster_blocks + rank;
        try {
          interpreter::Block(index, all, threads_, cluster, chip_).run(entry_, arguments);
        } catch (const Error& error) {
          fail(error.code(), "{}, block {}: {}", name_, index, error.what());
        }
      });
    });
  }

 private:
  struct Unload {
    void operator()(void* library) const { dlclose(library); }
  };

  std::string name_;
  Chip chip_;
  int threads_;
  std::size_t shared_bytes_;
  OpenFile file_;  // Stays open, since the loader knows a library by its path.
  std::unique_ptr<void, Unload> library_;
  hw::host::EntryPoint* entry_ = nullptr;
};

class Interpreter final : public Device {
 public:
  Interpreter(const Chip& chip, const std::string& compiler)
      : Device({"interpreter", chip.arch(), chip.multiprocessors, true}, chip),
        compiler_(compiler) {}

  [[nodiscard]] const Toolchain& toolchain() const override { return compiler_; }

  std::unique_ptr<Kernel> load(const KernelSpec& spec, std::string_view binary) override {
    return std::make_unique<HostKernel>(spec, binary, chip());
  }

  [[nodiscard]] TensorDescriptor describe_for_tma(const Tensor& tensor,
                                                  const Box& box) const override {
    return interpreter::describe(tensor, box);
  }

  std::shared_ptr<void> allocate(std::size_t bytes, Placement /*placement*/) override {
    void* memory = nullptr;
    if (posix_memalign(&memory, 256, bytes) != 0) {
      fail(ErrorCode::device_failed, "the interpreter cannot allocate {} bytes", bytes);
    }
    return {memory, std::free};
  }

  void copy(void* to, const void* from, std::size_t bytes, Stream /*stream*/) override {
    if (bytes != 0) std::memcpy(to, from, bytes);
  }

  void fill(void* to, std::uint8_t value, std::size_t bytes, Stream /*stream*/) override {
    if (bytes != 0) std::memset(to, value, bytes);
  }

  void synchronize(Stream /*stream*/) override {}

  [[nodiscard]] std::optional<std::uint64_t> stream_id(Stream /*stream*/) const override {
    return gettid();
  }

  [[noreturn]] void require_timer() const override {
    fail(ErrorCode::unsupported,
         "the interpreter gives no GPU times, so it cannot tune or benchmark; unset "
         "NEREID_INTERPRET");
  }

  std::function<double()> capture(const std::function<void(Stream)>& /*work*/) override {
    require_timer();
  }

 private:
  HostCompiler compiler_;
};

}  // namespace

std::shared_ptr<Device> open_interpreter(const RuntimeOptions& options) {
  return std::make_shared<Interpreter>(Chip::named(options.interpret_chip), options.host_compiler);
}

}  // namespace nereid::jit
