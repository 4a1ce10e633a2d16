#pragma once

#include <array>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "jit/interpreter/cluster.hpp"
#include "jit/interpreter/fibers.hpp"
#include "jit/interpreter/tensor_cores.hpp"
#include "jit/interpreter/tensor_map.hpp"
#include "kernel_templates/hw/host/machine.h"
#include "nereid/chip.hpp"
#include "nereid/config.hpp"

namespace nereid::jit::interpreter {

/// One thread block, with a fiber for each thread.
///
/// It is as unkind as the hardware may be. An asynchronous copy poisons its target at once, and
/// any asynchronous operation takes effect only when it is waited for.
class Block final : public hw::host::Machine {
 public:
  /// `index` counts the blocks of the grid, with x fastest.
  Block(std::size_t index, const Grid& grid, int size, Cluster& cluster, const Chip& chip);

  /// Throws on a deadlock, with what each warp waits for, and on a misuse of the hardware.
  void run(hw::host::EntryPoint* entry, const void* const* arguments);

 private:
  using Place = hw::host::Place;
  using u32 = hw::u32;

  /// Operations that are committed in groups, and waited for by the number of groups left.
  template <class Operation>
  struct Groups {
    std::vector<Operation> operations;
    std::vector<std::size_t> sizes;
    std::size_t committed = 0;

    void commit();
    /// Gives how many operations, from the oldest, must now take effect.
    [[nodiscard]] std::size_t close_all_but(int pending);
    void drop(std::size_t count);
  };
  struct SmallCopy {
    u32 address;
    const void* global;
  };
  struct Wait {
    const char* what = "";
    long number = -1;
    Place place{};
  };
  struct Thread {
    Wait wait;
    Groups<SmallCopy> copies;
    Groups<hw::host::AsyncProduct> products;
    bool fenced = false;
  };
  struct Warp {
    std::array<void*, warp_size> operands{};
    std::vector<u32> sleepers;
    const char* operation = nullptr;
  };
  struct NamedBarrier {
    int arrived = 0;
    std::vector<u32> sleepers;
  };
  struct Mbarrier {
    int arrivals = 0;
    int missing = 0;
    long bytes_missing = 0;
    u32 parity = 0;
    std::vector<std::function<void()>> copies{};
    std::vector<u32> sleepers{};
  };

  void use(hw::host::Feature feature, const char* instruction, Place place) override;
  void barrier(int id, int count, bool waits, Place place) override;
  const u32* exchange(u32 value, Place place) override;
  void meet_cluster() override { cluster_.meet(); }
  hw::u8* shared_of(int rank) override { return cluster_.memory_of(rank).data(); }
  void mbarrier_init(u32 barrier, int arrivals) override;
  void mbarrier_arrive(u32 barrier, u32 expected_bytes) override;
  void mbarrier_wait(u32 barrier, u32 parity, Place place) override;
  void tma_load(u32 address, const hw::TensorMap& map, const int* index, u32 barrier) override;
  void bulk_load(u32 address, const void* global, u32 bytes, u32 barrier) override;
  void copy_async(u32 address, const void* global) override;
  void commit_copies() override;
  void wait_for_copies(int pending) override;
  void load_matrices(u32* matrices, u32 row_address, bool transposed, Place place) override;
  void mma(float* d, const u32* a, const u32* b, hw::host::Format format, Place place) override;
  void wgmma_fence() override;
  void wgmma(const hw::host::AsyncProduct& product) override;
  void wgmma_commit() override;
  void wgmma_wait(int pending, Place place) override;

  /// Gathers the warp. The last lane to come performs the operation for all.
  template <class Operands, class Perform>
  void as_warp(const char* operation, Place place, Operands& operands, Perform perform);
  void sleep(std::vector<u32>& sleepers, const Wait& wait);
  void wake(std::vector<u32>& sleepers);
  [[nodiscard]] Mbarrier& mbarrier_at(u32 address);
  void end_phase_if_due(Mbarrier& barrier, bool awaited);
  /// `perform` runs when the barrier's phase ends.
  void start_tma_copy(u32 barrier, u32 bytes, std::function<void()> perform);
  [[nodiscard]] std::string describe_waits() const;

  Chip chip_;
  Cluster& cluster_;
  const SharedMemory& memory_;
  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  std::vector<std::array<u32, warp_size>> exchanged_;
  std::array<NamedBarrier, 16> named_barriers_;
  std::map<u32, Mbarrier> mbarriers_;
  Fibers fibers_;  // Last, since its fibers unwind through the rest.
};

}  // namespace nereid::jit::interpreter
