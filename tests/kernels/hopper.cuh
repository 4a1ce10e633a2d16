// Probes of the operations that came with Hopper.
#include "kernel_templates/hw/bulk.cuh"
#include "kernel_templates/hw/tma.cuh"
#include "kernel_templates/hw/wgmma.cuh"
#include "tests/kernels/copies.h"
#include "tests/kernels/matrices.h"
#include "tests/kernels/threads.h"
#include "tests/kernels/weights.h"

namespace nereid::test {

using hw::u32;

NEREID_KERNEL(election, 128, 1, Probe<u32[128]>) {
  (*params.data)[threadIdx.x] = hw::elect_one() ? 1 : 0;
}

NEREID_KERNEL(cluster_sums, 64, 1, Probe<ClusterData>) {
  u32& own = hw::shared_memory<u32[64]>()[threadIdx.x];
  own = 100 * blockIdx.x + threadIdx.x;
  hw::sync_cluster();
  u32 sum = 0;
  for (int rank = 0; rank < ClusterData::blocks; ++rank) sum += hw::in_block(own, rank);
  params.data->sums[blockIdx.x][threadIdx.x] = sum;
  hw::leave_cluster();
}

NEREID_KERNEL(bulk_copy, 32, 1, Probe<BulkCopyData>) {
  struct Shared {
    u32 words[32];
    hw::Mbarrier full;
  };
  auto& shared = hw::shared_memory<Shared>();
  shared.words[threadIdx.x] = 0;
  if (threadIdx.x == 0) shared.full.init(1);
  hw::fence_async_proxy();
  hw::sync_block();
  if (threadIdx.x == 0) {
    shared.full.arrive_expecting(80);
    hw::bulk_load(hw::shared_address(&shared.words[4]), &params.data->source[8], 80, shared.full);
  }
  shared.full.wait(0);
  params.data->arrived[threadIdx.x] = shared.words[threadIdx.x];
}

NEREID_KERNEL(register_hand_over, 384, 1, Probe<u32[384]>) {
  u32& slot = (*params.data)[threadIdx.x];
  const u32 kept = slot;
  if (threadIdx.x < 128) {
    hw::shrink_registers<24>();
    slot = kept + 24;
  } else {
    hw::grow_registers<240>();
    slot = kept + 240;
  }
}

NEREID_KERNEL(mbarriers, 96, 1, Probe<HandOverData>) {
  struct Shared {
    hw::Mbarrier full, empty;
    u32 slot[32];
  };
  auto& shared = hw::shared_memory<Shared>();
  const u32 warp = threadIdx.x / 32;
  const u32 lane = threadIdx.x % 32;
  if (threadIdx.x == 0) {
    shared.full.init(32);
    shared.empty.init(32);
  }
  hw::sync_block();
  for (int round = 0; round < HandOverData::rounds; ++round) {
    if (warp == 0) {
      shared.empty.wait((round + 1) % 2);
      shared.slot[lane] = HandOverData::message(round, lane);
      shared.full.arrive();
    } else if (warp == 1) {
      shared.full.wait(round % 2);
      params.data->received[round][lane] = shared.slot[lane];
      shared.empty.arrive();
    }
  }
  hw::sync_warp();
  hw::sync_block();
  if (warp == 2) params.data->left_in_slot[lane] = shared.slot[lane];
}

NEREID_KERNEL(box_copy, 32, 1, Probe<BoxCopyData>) {
  BoxCopyData& data = *params.data;
  struct Shared {
    hw::u8 box[sizeof data.arrived];
    hw::Mbarrier full;
  };
  auto& shared = hw::shared_memory<Shared>();
  for (u32 i = threadIdx.x; i < sizeof shared.box; i += 32) shared.box[i] = 7;
  if (threadIdx.x == 0) shared.full.init(1);
  hw::fence_async_proxy();
  hw::sync_block();
  if (hw::elect_one()) {
    hw::prefetch_tensor_map(params.map);
    shared.full.arrive_expecting(sizeof shared.box);
    hw::tma_load(hw::shared_address(shared.box), params.map, data.index, shared.full,
                 data.index[0] == 0 ? hw::Reuse::likely : hw::Reuse::none);
  }
  hw::sync_warp();
  if (!data.reads_too_early) shared.full.wait(0);
  for (u32 i = threadIdx.x; i < sizeof shared.box; i += 32) data.arrived[i] = shared.box[i];
  hw::sync_warp();
  shared.full.wait(0);
}

NEREID_DEVICE const WgmmaData::Operands& share_operands(const WgmmaData& data) {
  auto& shared = hw::shared_memory<WgmmaData::Operands>();
  for (u32 i = threadIdx.x; i < sizeof shared.a; i += 128) shared.a[i] = data.shared.a[i];
  for (u32 i = threadIdx.x; i < sizeof shared.b; i += 128) shared.b[i] = data.shared.b[i];
  hw::fence_async_proxy();
  hw::sync_block();
  return shared;
}

/// One thread's part of a product, from the loads of its registers to their stores.
template <int Form>
class Product {
 public:
  NEREID_DEVICE Product(const WgmmaData& data, const float* d) : accumulate_(data.accumulate) {
    NEREID_UNROLL
    for (int i = 0; i < count; ++i) d_[i] = d[i];
    NEREID_UNROLL
    for (int i = 0; i < 16; ++i) a_[i] = data.a[threadIdx.x][i];
    hw::pin(d_);
  }

  NEREID_DEVICE void start(const WgmmaData::Operands& shared) {
    const auto a = hw::MatrixDescriptor::at(hw::shared_address(shared.a));
    const auto b = hw::MatrixDescriptor::at(hw::shared_address(shared.b), WgmmaData::slab_bytes);
    hw::wgmma_fence();
    NEREID_UNROLL
    for (int step = 0; step < 4; ++step) {
      const auto b_step = b + step * (b_major == hw::Major::k ? 32 : 16 * 128);
      if constexpr (a_in_registers) {
        hw::wgmma<T, b_major>(d_, &a_[4 * step], b_step, accumulate_ || step != 0);
      } else {
        hw::wgmma<T, b_major>(d_, a + 32 * step, b_step, accumulate_ || step != 0);
      }
    }
    hw::wgmma_commit();
  }

  NEREID_DEVICE void store(float* d) {
    hw::pin(d_);
    NEREID_UNROLL
    for (int i = 0; i < count; ++i) d[i] = d_[i];
  }

 private:
  static constexpr Element element = wgmma_forms[Form].element;
  using T = hw::If<element == Element::e4m3, hw::e4m3,
                   hw::If<element == Element::f16, hw::f16, hw::bf16>>;
  static constexpr int count = wgmma_forms[Form].width / 2;
  static constexpr hw::Major b_major = wgmma_forms[Form].b_major;
  static constexpr bool a_in_registers = wgmma_forms[Form].a_in_registers;

  bool accumulate_;
  float d_[count];
  u32 a_[16];
};

template <int Form>
NEREID_DEVICE void multiply(WgmmaData& data) {
  const WgmmaData::Operands& shared = share_operands(data);
  Product<Form> product(data, data.d[threadIdx.x]);
  product.start(shared);
  hw::wgmma_wait<0>();
  product.store(data.d[threadIdx.x]);
}

// registers.
NEREID_KERNEL(product_0, 128, 1, Probe<WgmmaData>) { multiply<0>(*params.data); }
NEREID_KERNEL(product_1, 128, 1, Probe<WgmmaData>) { multiply<1>(*params.data); }
NEREID_KERNEL(product_2, 128, 1, Probe<WgmmaData>) { multiply<2>(*params.data); }
NEREID_KERNEL(product_3, 128, 1, Probe<WgmmaData>) { multiply<3>(*params.data); }
NEREID_KERNEL(product_4, 128, 1, Probe<WgmmaData>) { multiply<4>(*params.data); }
NEREID_KERNEL(product_5, 128, 1, Probe<WgmmaData>) { multiply<5>(*params.data); }
NEREID_KERNEL(product_6, 128, 1, Probe<WgmmaData>) { multiply<6>(*params.data); }
NEREID_KERNEL(product_7, 128, 1, Probe<WgmmaData>) { multiply<7>(*params.data); }
NEREID_KERNEL(product_8, 128, 1, Probe<WgmmaData>) { multiply<8>(*params.data); }
NEREID_KERNEL(product_9, 128, 1, Probe<WgmmaData>) { multiply<9>(*params.data); }

/// Form 0 twice, as two groups, into the first and the second eight values of each thread's `d`.
template <bool ReadsTooEarly>
NEREID_DEVICE void multiply_twice(WgmmaData& data) {
  const WgmmaData::Operands& shared = share_operands(data);
  float* d = data.d[threadIdx.x];
  Product<0> first(data, d);
  Product<0> second(data, d + 8);
  first.start(shared);
  second.start(shared);
  hw::wgmma_wait<1>();
  first.store(d);
  if constexpr (!ReadsTooEarly) hw::wgmma_wait<0>();
  second.store(d + 8);
  hw::wgmma_wait<0>();
}

NEREID_KERNEL(two_products, 128, 1, Probe<WgmmaData>) { multiply_twice<false>(*params.data); }

NEREID_KERNEL(early_read, 128, 1, Probe<WgmmaData>) { multiply_twice<true>(*params.data); }

}  // namespace nereid::test
