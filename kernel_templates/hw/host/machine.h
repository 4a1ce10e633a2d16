// What an interpreted kernel asks of the interpreter. It includes no standard header, which keeps
// each kernel's compile short.
#pragma once

#include "kernel_templates/hw/matrix_descriptor.h"

namespace nereid::hw::host {

/// The caller's line, for reports.
struct Place {
  const char* file;
  int line;

  static constexpr Place here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
    return {file, line};
  }
};

struct Index {
  u32 x;
  u32 y;
  u32 z;
};

/// Families of instructions that only some chips have.
enum class Feature : u8 { clusters, tma, warpgroups };

enum class Format : u8 { f16, bf16, tf32, e4m3 };

template <class T>
constexpr Format format_of() {
  if (sizeof(T) == 2) return is_same<T, f16> ? Format::f16 : Format::bf16;
  return sizeof(T) == 4 ? Format::tf32 : Format::e4m3;
}

/// One thread's part in a wgmma.
struct AsyncProduct {
  float* d;
  const u32* a_registers;  ///< Null if `a` is in shared memory.
  MatrixDescriptor a;
  MatrixDescriptor b;
  int width;
  Major b_major;
  Format format;
  bool accumulate;
};

/// A block of threads, seen from the one that is running. Addresses are offsets into `shared`.
class Machine {
 public:
  u32 thread = 0;
  u32 threads = 0;
  Index block{};
  Index blocks{};
  u8* shared = nullptr;
  /// Twins read it where hw/ reads __CUDA_ARCH__, so that one binary serves all chips.
  int capability = 0;

  /// Throws if the chip lacks the instruction.
  virtual void use(Feature feature, const char* instruction, Place place) = 0;

  virtual void barrier(int id, int count, bool waits, Place place) = 0;
  /// Waits for the warp, and gives every lane's value.
  virtual const u32* exchange(u32 value, Place place) = 0;

  /// One thread calls it, while the others wait.
  virtual void meet_cluster() = 0;
  virtual u8* shared_of(int rank) = 0;

  virtual void mbarrier_init(u32 barrier, int arrivals) = 0;
  virtual void mbarrier_arrive(u32 barrier, u32 expected_bytes) = 0;
  virtual void mbarrier_wait(u32 barrier, u32 parity, Place place) = 0;
  virtual void tma_load(u32 address, const TensorMap& map, const int* index, u32 barrier) = 0;
  virtual void bulk_load(u32 address, const void* global, u32 bytes, u32 barrier) = 0;

  /// A null `global` writes zeros.
  virtual void copy_async(u32 address, const void* global) = 0;
  virtual void commit_copies() = 0;
  virtual void wait_for_copies(int pending) = 0;

  virtual void load_matrices(u32* matrices, u32 row_address, bool transposed, Place place) = 0;
  virtual void mma(float* d, const u32* a, const u32* b, Format format, Place place) = 0;

  virtual void wgmma_fence() = 0;
  virtual void wgmma(const AsyncProduct& product) = 0;
  virtual void wgmma_commit() = 0;
  virtual void wgmma_wait(int pending, Place place) = 0;

 protected:
  ~Machine() = default;
};

/// What a kernel's shared object exports, as `<name>_entry`. It runs one thread.
using EntryPoint = void(Machine* machine, const void* const* arguments);

}  // namespace nereid::hw::host
