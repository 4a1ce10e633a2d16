// What the page pool sends to the device, and when it waits, on a stream that the test holds back.
#include <array>
#include <deque>
#include <random>

#include "autotune/runtime_state.hpp"
#include "jit/interpreter/interpreter.hpp"
#include "operations/page_pool/uploads.hpp"
#include "tests/harness/support.hpp"

namespace nereid::test {
namespace {

/// Copies run only when the stream does, and kernels never.
class SlowDevice final : public jit::Device {
 public:
  explicit SlowDevice(const std::shared_ptr<jit::Device>& real)
      : Device(real->info(), real->chip()), real_(real) {}

  void run(std::size_t count) {
    for (; count > 0; --count, queue.pop_front()) queue.front()();
  }

  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override {
    copied_bytes += bytes;
    queue.emplace_back([=, this] { real_->copy(to, from, bytes, stream); });
  }
  void synchronize(Stream /*stream*/) override {
    ++waits;
    run(queue.size());
  }
  std::unique_ptr<jit::Kernel> load(const jit::KernelSpec& /*spec*/,
                                    std::string_view /*binary*/) override {
    return std::make_unique<Idle>();
  }

  [[nodiscard]] const jit::Toolchain& toolchain() const override { return real_->toolchain(); }
  [[nodiscard]] TensorDescriptor describe_for_tma(const Tensor& tensor,
                                                  const Box& box) const override {
    return real_->describe_for_tma(tensor, box);
  }
  std::shared_ptr<void> allocate(std::size_t bytes, jit::Placement placement) override {
    return real_->allocate(bytes, placement);
  }
  void fill(void* to, std::uint8_t value, std::size_t bytes, Stream stream) override {
    real_->fill(to, value, bytes, stream);
  }
  [[nodiscard]] std::optional<std::uint64_t> stream_id(Stream stream) const override {
    return real_->stream_id(stream);
  }
  std::function<double()> capture(const std::function<void(Stream)>& work) override {
    return real_->capture(work);
  }

  std::deque<std::function<void()>> queue;
  std::size_t copied_bytes = 0;
  int waits = 0;

 private:
  struct Idle final : jit::Kernel {
    void launch_grid(const Grid& /*grid*/, int /*cluster_blocks*/, const void* const* /*arguments*/,
                     Stream /*stream*/) const override {}
    [[nodiscard]] int resident_clusters(int /*blocks*/) const override { return 0; }
  };

  std::shared_ptr<jit::Device> real_;
};

TEST_CASE("page pool: uploads arrive intact, and wait only when four are in flight" *
          doctest::test_suite("host")) {
  constexpr int most_words = 10;
  SlowDevice device(jit::open_interpreter(interpreter().options()));
  Uploads uploads(device, most_words * sizeof(int), nullptr);
  std::mt19937 random(1);
  for (int upload = 0; upload < 2000; ++upload) {
    if (random() % 3 == 0) device.run(random() % (device.queue.size() + 1));
    const auto in_flight = hw::ceil_div<std::size_t>(device.queue.size(), 2);
    const int waits = device.waits;
    uploads.begin();
    REQUIRE((in_flight >= 4 || device.waits == waits));
    const std::vector<int> words(random() % 2 == 0 ? most_words : random() % most_words, upload);
    const int* arrived = uploads.add<int>(words);
    device.queue.emplace_back([=, receipt = uploads.send()] {
      REQUIRE(std::vector(arrived, arrived + words.size()) == words);
      receipt.give();
    });
  }
  CHECK(device.waits > 0);
  device.synchronize(nullptr);
}

TEST_CASE("page pool: a step uploads only the page ids that the device lacks" *
          doctest::test_suite("host")) {
  constexpr int length = 1000;
  Runtime slow(interpreter().options());
  const auto device = std::make_shared<SlowDevice>(jit::open_interpreter(slow.options()));
  slow.state().adopt(Runtime::State::interpreter_context, device);
  PagePool pool(
      slow, {Dtype::f32, 2, 2, 8, 1, Dtype::f32, 16},
      {.pages = 5 * length, .max_length = 2 * length, .max_batch = 3, .max_tokens = length});
  const auto ids_sent = [&](std::initializer_list<Extension> batch) {
    device->copied_bytes = 0;
    pool.extend(batch);
    return (device->copied_bytes - batch.size() * sizeof(kernel::StepSequence)) / sizeof(int);
  };
  const SequenceId first = pool.allocate();
  const SequenceId second = pool.allocate();
  const SequenceId third = pool.allocate();
  for (const SequenceId id : {first, second, third}) CHECK(ids_sent({{id, length}}) == length);
  CHECK(ids_sent({{first, 1}, {second, 1}, {third, 1}}) == 3);
  CHECK(ids_sent({{third, 4}, {first, 1}}) == 5);

  const int waits = device->waits;
  pool.keep_branches(std::array{Branch{third, 4, std::array{0, 3}}});
  CHECK(device->waits == waits);
  pool.truncate(first, length);
  CHECK(ids_sent({{second, 1}, {first, 1}, {third, 1}}) == 3);

  // A sequence that joins is sent once. It takes a free list first, or else the oldest.
  pool.free(first);
  const SequenceId child = pool.fork(second);
  CHECK(ids_sent({{child, 0}}) == length + 2);
  CHECK(ids_sent({{second, 1}, {child, 1}, {third, 1}}) == 3);
  CHECK(ids_sent({{pool.allocate(), 1}}) == 1);
  CHECK(ids_sent({{second, 0}, {child, 0}, {third, 0}}) == length + 3);
}

}  // namespace
}  // namespace nereid::test
