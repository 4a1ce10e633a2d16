#include "jit/interpreter/block.hpp"

#include <algorithm>
#include <numeric>
#include <set>
#include <utility>

namespace nereid::jit::interpreter {

template <class Operation>
void Block::Groups<Operation>::commit() {
  sizes.push_back(operations.size() - committed);
  committed = operations.size();
}

template <class Operation>
std::size_t Block::Groups<Operation>::close_all_but(int pending) {
  const auto end = sizes.end() - std::min<std::ptrdiff_t>(pending, std::ssize(sizes));
  const std::size_t count = std::accumulate(sizes.begin(), end, std::size_t{0});
  sizes.erase(sizes.begin(), end);
  return count;
}

template <class Operation>
void Block::Groups<Operation>::drop(std::size_t count) {
  operations.erase(operations.begin(), operations.begin() + static_cast<std::ptrdiff_t>(count));
  committed -= count;
}

Block::Block(std::size_t index, const Grid& grid, int size, Cluster& cluster, const Chip& chip)
    : chip_(chip),
      cluster_(cluster),
      memory_(cluster.memory_of(index % cluster.size())),
      threads_(size),
      warps_(hw::ceil_div(size, warp_size)),
      exchanged_(warps_.size()),
      fibers_(size) {
  blocks = {static_cast<u32>(grid.x), static_cast<u32>(grid.y), static_cast<u32>(grid.z)};
  block = {static_cast<u32>(index % blocks.x), static_cast<u32>(index / blocks.x % blocks.y),
           static_cast<u32>(index / blocks.x / blocks.y)};
  threads = size;
  shared = memory_.data();
  capability = chip.capability;
}

void Block::run(hw::host::EntryPoint* entry, const void* const* arguments) {
  fibers_.run(
      [&] {
        entry(this, arguments);
        if (!threads_[thread].products.operations.empty()) {
          fail(ErrorCode::device_failed, "thread {} ended with a wgmma in flight", thread);
        }
      },
      thread);
  if (const std::string waits = describe_waits(); !waits.empty()) {
    fail(ErrorCode::device_failed, "deadlock{}", waits);
  }
  for (const auto& [address, barrier] : mbarriers_) {
    if (!barrier.copies.empty()) {
      fail(ErrorCode::device_failed, "nobody waited for a TMA copy on the mbarrier at {}", address);
    }
  }
}

std::string Block::describe_waits() const {
  std::string report;
  std::set<std::string> said;
  for (u32 index = 0; index < threads; ++index) {
    if (fibers_.has_ended(index)) continue;
    const auto& [what, number, place] = threads_[index].wait;
    const std::string line =
        fmt::format("\n  warp {} waits on {}{} ({}:{})", index / warp_size, what,
                    number < 0 ? "" : fmt::format(" {}", number), place.file, place.line);
    if (said.insert(line).second) report += line;
  }
  return report;
}

void Block::sleep(std::vector<u32>& sleepers, const Wait& wait) {
  sleepers.push_back(thread);
  threads_[thread].wait = wait;
  fibers_.sleep();
}

void Block::wake(std::vector<u32>& sleepers) {
  fibers_.wake(sleepers);
  sleepers.clear();
}

template <class Operands, class Perform>
void Block::as_warp(const char* operation, Place place, Operands& operands, Perform perform) {
  Warp& warp = warps_[thread / warp_size];
  if (!warp.sleepers.empty() && warp.operation != operation) {
    fail(ErrorCode::device_failed, "warp {} has diverged: {} ({}:{}) met {}", thread / warp_size,
         operation, place.file, place.line, warp.operation);
  }
  warp.operation = operation;
  warp.operands[thread % warp_size] = &operands;
  if (warp.sleepers.size() + 1 < warp_size) return sleep(warp.sleepers, {operation, -1, place});
  Lanes<Operands> lanes;
  std::ranges::transform(warp.operands, lanes.begin(),
                         [](void* lane) { return static_cast<Operands*>(lane); });
  perform(lanes);
  fibers_.wake_first(warp.sleepers);
  warp.sleepers.clear();
}

void Block::use(hw::host::Feature feature, const char* instruction, Place place) {
  using enum hw::host::Feature;
  if ((feature == clusters && chip_.has_clusters()) || (feature == tma && chip_.has_tma()) ||
      (feature == warpgroups && chip_.has_wgmma()))
    return;
  fail(ErrorCode::device_failed, "{} has no {} ({}:{})", chip_.arch(), instruction, place.file,
       place.line);
}

void Block::barrier(int id, int count, bool waits, Place place) {
  NamedBarrier& named = named_barriers_.at(id);
  if (++named.arrived == count) {
    named.arrived = 0;
    if (!waits) return wake(named.sleepers);
    // The last to come goes last, or its warp would always be the one that runs ahead.
    named.sleepers.push_back(thread);
    wake(named.sleepers);
    fibers_.sleep();
  } else if (waits) {
    sleep(named.sleepers, {"barrier", id, place});
  }
}

const hw::u32* Block::exchange(u32 value, Place place) {
  auto& values = exchanged_[thread / warp_size];
  as_warp("a shuffle, vote or warp sync", place, value, [&](const Lanes<u32>& lanes) {
    std::ranges::transform(lanes, values.begin(), [](const u32* lane) { return *lane; });
  });
  return values.data();
}

void Block::mbarrier_init(u32 barrier, int arrivals) {
  memory_.poison(barrier, sizeof(hw::u64), sizeof(hw::u64));
  mbarriers_[barrier] = {.arrivals = arrivals, .missing = arrivals};
}

Block::Mbarrier& Block::mbarrier_at(u32 address) {
  const auto found = mbarriers_.find(address);
  if (found == mbarriers_.end()) {
    fail(ErrorCode::device_failed, "thread {} uses the mbarrier at {} before its init", thread,
         address);
  }
  return found->second;
}

void Block::end_phase_if_due(Mbarrier& barrier, bool awaited) {
  if (barrier.missing != 0 || barrier.bytes_missing != 0) return;
  if (!barrier.copies.empty() && !awaited && barrier.sleepers.empty()) return;
  for (const auto& perform : barrier.copies) perform();
  barrier.copies.clear();
  barrier.missing = barrier.arrivals;
  barrier.parity ^= 1;
  wake(barrier.sleepers);
}

void Block::mbarrier_arrive(u32 barrier, u32 expected_bytes) {
  Mbarrier& state = mbarrier_at(barrier);
  if (state.missing == 0) {
    fail(ErrorCode::device_failed,
         "thread {} arrives on the mbarrier at {} before its last phase was waited for", thread,
         barrier);
  }
  --state.missing;
  state.bytes_missing += expected_bytes;
  end_phase_if_due(state, false);
}

void Block::mbarrier_wait(u32 barrier, u32 parity, Place place) {
  Mbarrier& state = mbarrier_at(barrier);
  if (state.parity == parity) end_phase_if_due(state, true);
  while (state.parity == parity) sleep(state.sleepers, {"the mbarrier at", barrier, place});
}

void Block::start_tma_copy(u32 barrier, u32 bytes, std::function<void()> perform) {
  Mbarrier& state = mbarrier_at(barrier);
  state.copies.push_back(std::move(perform));
  state.bytes_missing -= bytes;
  end_phase_if_due(state, false);
}

void Block::tma_load(u32 address, const hw::TensorMap& map, const int* index, u32 barrier) {
  const BoxCopy copy(address, map, index);
  memory_.poison(address, copy.bytes(), 128);
  start_tma_copy(barrier, copy.bytes(), [this, copy] { copy.perform(memory_); });
}

void Block::bulk_load(u32 address, const void* global, u32 bytes, u32 barrier) {
  if ((reinterpret_cast<std::uintptr_t>(global) | bytes) % 16 != 0) {
    fail(ErrorCode::device_failed, "thread {} copies {} bytes from {}, off a 16-byte boundary",
         thread, bytes, global);
  }
  memory_.poison(address, bytes, 16);
  start_tma_copy(barrier, bytes, [=, this] { std::memcpy(shared + address, global, bytes); });
}

void Block::copy_async(u32 address, const void* global) {
  if (reinterpret_cast<std::uintptr_t>(global) % 16 != 0) {
    fail(ErrorCode::device_failed, "thread {} copies from {}, off a 16-byte boundary", thread,
         global);
  }
  memory_.poison(address, 16, 16);
  threads_[thread].copies.operations.push_back({address, global});
}

void Block::commit_copies() { threads_[thread].copies.commit(); }

void Block::wait_for_copies(int pending) {
  auto& copies = threads_[thread].copies;
  const std::size_t count = copies.close_all_but(pending);
  for (const auto& [address, global] : std::span(copies.operations).first(count)) {
    constexpr std::array<hw::u8, 16> zeros{};
    std::memcpy(shared + address, global != nullptr ? global : zeros.data(), zeros.size());
  }
  copies.drop(count);
}

void Block::load_matrices(u32* matrices, u32 row_address, bool transposed, Place place) {
  MatrixLoad load{matrices, row_address, transposed};
  as_warp("ldmatrix", place, load,
          [&](const Lanes<MatrixLoad>& lanes) { interpreter::load_matrices(lanes, memory_); });
}

void Block::mma(float* d, const u32* a, const u32* b, hw::host::Format format, Place place) {
  WarpProduct product{d, a, b, format};
  as_warp("mma.sync", place, product, [](const Lanes<WarpProduct>& lanes) { multiply(lanes); });
}

void Block::wgmma_fence() { threads_[thread].fenced = true; }

void Block::wgmma(const hw::host::AsyncProduct& product) {
  if (!threads_[thread].fenced) {
    fail(ErrorCode::device_failed, "thread {} starts a wgmma with no fence since its last wait",
         thread);
  }
  threads_[thread].products.operations.push_back(product);
}

void Block::wgmma_commit() { threads_[thread].products.commit(); }

void Block::wgmma_wait(int pending, Place place) {
  using Products = std::span<hw::host::AsyncProduct>;
  auto& products = threads_[thread].products;
  Products due = std::span(products.operations).first(products.close_all_but(pending));
  as_warp("wgmma", place, due, [&](const Lanes<Products>& lanes) {
    if (std::ranges::any_of(lanes, [&](Products* lane) { return lane->size() != due.size(); })) {
      fail(ErrorCode::device_failed, "the lanes of warp {} started different wgmmas ({}:{})",
           thread / warp_size, place.file, place.line);
    }
    for (std::size_t index = 0; index < due.size(); ++index) {
      Lanes<hw::host::AsyncProduct> product;
      std::ranges::transform(lanes, product.begin(),
                             [&](Products* lane) { return &(*lane)[index]; });
      multiply(product, static_cast<int>(thread / warp_size % 4), memory_);
    }
  });
  products.drop(due.size());
  threads_[thread].fenced = false;
}

}  // namespace nereid::jit::interpreter
