// What a warm call costs the host, beside a bare cuLaunchKernelEx of the same kernel with the same
// parameters and attributes.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <vector>

#include "bindings/c/convert.hpp"
#include "jit/driver.hpp"
#include "nereid/nereid.hpp"
#include "operations/trials/workspace.hpp"
#include "support/median.hpp"

namespace nereid {
namespace {

using c::view_of;

constexpr int calls_per_round = 100;  // Too few to fill the driver's queue, and wait for the GPU.
constexpr int rounds = 101;

double microseconds_of(const auto& call) {
  const auto start = std::chrono::steady_clock::now();
  for (int index = 0; index < calls_per_round; ++index) call();
  const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
  return took.count() / calls_per_round;
}

/// Makes the call, but times its launches, again and again, where the library would hand them to
/// the driver.
double microseconds_of_launch(const auto& call) {
  auto& entry = const_cast<jit::Driver&>(jit::driver()).cuLaunchKernelEx;
  static const auto launch = entry;
  static double microseconds = 0;
  microseconds = 0;
  entry = [](const CUlaunchConfig* config, CUfunction kernel, void** parameters, void** extra) {
    CUresult result = CUDA_SUCCESS;
    microseconds += microseconds_of([&] { result = launch(config, kernel, parameters, extra); });
    return result;
  };
  call();
  entry = launch;
  return microseconds;
}

void check(nereid_status status) { require(status == NEREID_OK, "{}", nereid_last_error()); }

/// A struct of the C API, with nothing set but its size.
template <class T>
T blank() {
  T value{};
  value.size = sizeof(T);
  return value;
}

/// Llama 3 8B's attention, in bf16.
class Bench {
 public:
  explicit Bench(Stream stream) : stream_(stream) {}

  void rope() {
    const RopeArgs args{.q = rows({batch, 1, q_heads}),
                        .k = rows({batch, 1, kv_heads}),
                        .positions = integers({batch, 1}, 5)};
    auto c_args = blank<nereid_rope_args>();
    c_args.q = view_of(args.q);
    c_args.k = view_of(args.k);
    c_args.positions = view_of(args.positions);
    compare(
        "rotary", [&] { nereid::rope(*runtime_.value, args, stream_); },
        [&] { return nereid_rope(&runtime_, &c_args, stream_); });
  }

  void flash(int tokens) {
    const FlashArgs args{.q = rows({1, tokens, q_heads}),
                         .k = rows({1, tokens, kv_heads}),
                         .v = rows({1, tokens, kv_heads}),
                         .out = rows({1, tokens, q_heads}),
                         .causal = true};
    auto c_args = blank<nereid_flash_args>();
    c_args.q = view_of(args.q);
    c_args.k = view_of(args.k);
    c_args.v = view_of(args.v);
    c_args.out = view_of(args.out);
    c_args.causal = args.causal;
    compare(
        fmt::format("flash, {} tokens", tokens),
        [&] { flash_attention(*runtime_.value, args, stream_); },
        [&] { return nereid_flash_attention(&runtime_, &c_args, stream_); });
  }

  void decode() {
    const PagedArgs args{.q = rows({batch, q_heads}),
                         .cache = cache_,
                         .block_table = integers({batch, 64}, 0),
                         .lengths = integers({batch}, 1000),
                         .out = rows({batch, q_heads})};
    auto c_args = blank<nereid_paged_args>();
    c_args.q = view_of(args.q);
    c_args.cache = {view_of(cache_.k), view_of(cache_.v)};
    c_args.block_table = view_of(args.block_table);
    c_args.lengths = view_of(args.lengths);
    c_args.out = view_of(args.out);
    compare(
        "paged decode", [&] { paged_attention(plan_.value, args, stream_); },
        [&] { return nereid_paged_attention(&plan_, &c_args, stream_); });

    const StepArgs step{.attention = args,
                        .k = rows({batch, kv_heads}),
                        .v = rows({batch, kv_heads}),
                        .rotary = RopeArgs{}};
    const auto c_rotary = blank<nereid_rope_args>();
    auto c_step = blank<nereid_step_args>();
    c_step.attention = &c_args;
    c_step.k = view_of(step.k);
    c_step.v = view_of(step.v);
    c_step.rotary = &c_rotary;
    compare(
        "decode step", [&] { attention_step(plan_.value, step, stream_); },
        [&] { return nereid_attention_step(&plan_, &c_step, stream_); });
  }

  void append() {
    const AppendArgs args{.k = rows({batch, kv_heads}),
                          .v = rows({batch, kv_heads}),
                          .cache = cache_,
                          .slots = integers({batch}, 0)};
    auto c_args = blank<nereid_append_args>();
    c_args.k = view_of(args.k);
    c_args.v = view_of(args.v);
    c_args.cache = {view_of(cache_.k), view_of(cache_.v)};
    c_args.slots = view_of(args.slots);
    compare(
        "append", [&] { nereid::append(plan_.value, args, stream_); },
        [&] { return nereid_append(&plan_, &c_args, stream_); });
  }

  void merge() {
    const auto result = [&] {
      return AttentionResult{rows({batch, q_heads}), tensors_.normal(Dtype::f32, {batch, q_heads})};
    };
    const auto c_result = [](const AttentionResult& part) {
      return nereid_attention_result{view_of(part.out), view_of(part.lse)};
    };
    const std::array parts = {result(), result()};
    const std::array c_parts = {c_result(parts[0]), c_result(parts[1])};
    const MergeArgs args{.parts = parts, .result = result()};
    auto c_args = blank<nereid_merge_args>();
    c_args.parts = c_parts.data();
    c_args.part_count = c_parts.size();
    c_args.result = c_result(args.result);
    compare(
        "merge", [&] { nereid::merge(*runtime_.value, args, stream_); },
        [&] { return nereid_merge(&runtime_, &c_args, stream_); });
  }

 private:
  static constexpr int batch = 8;
  static constexpr int q_heads = 32;
  static constexpr int kv_heads = 8;
  static constexpr int head_dim = 128;
  static constexpr int page_size = 16;

  Tensor rows(Workspace::Shape shape) {
    shape.push_back(head_dim);
    return tensors_.normal(Dtype::bf16, shape);
  }
  Tensor integers(const Workspace::Shape& shape, double value) {
    return tensors_.filled(Dtype::i32, shape, std::array{value});
  }

  /// The three alternate, so that a change in the host's speed touches all alike.
  void compare(std::string_view name, const auto& cpp_call, const auto& c_call) {
    cpp_call();
    std::vector<double> bare;
    std::vector<double> cpp;
    std::vector<double> c;
    for (int round = 0; round < rounds; ++round) {
      runtime_.value->synchronize(stream_);
      bare.push_back(microseconds_of_launch(cpp_call));
      runtime_.value->synchronize(stream_);
      cpp.push_back(microseconds_of(cpp_call) - bare.back());
      runtime_.value->synchronize(stream_);
      c.push_back(microseconds_of([&] { check(c_call()); }) - bare.back());
    }
    fmt::print("{:20}{:8.2f}{:+8.2f}{:+8.2f}\n", name, median(bare), median(cpp), median(c));
  }

  Stream stream_;
  nereid_runtime runtime_{std::make_shared<Runtime>()};
  Workspace tensors_{*runtime_.value, stream_};
  nereid_paged_plan plan_{
      runtime_.value,
      {*runtime_.value, {Dtype::bf16, q_heads, kv_heads, head_dim, page_size}, stream_}};
  PagedCache cache_{rows({64, kv_heads, page_size}), rows({64, kv_heads, page_size})};
};

void run() {
  const jit::ContextScope scope(jit::context_of(nullptr));
  Stream stream = nullptr;
  jit::check(jit::driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  const DeviceInfo device = Runtime().device(stream);
  require(!device.interpreted, "only launches on a GPU are timed; unset NEREID_INTERPRET");
  fmt::print("{}: the median microseconds of a call\n{:20}{:>8}{:>8}{:>8}\n", device.name, "",
             "bare", "C++", "C");
  Bench bench(stream);
  bench.rope();
  bench.flash(128);
  bench.flash(1024);  // With more tiles than blocks, it also needs the stream's counter.
  bench.decode();
  bench.append();
  bench.merge();
}

}  // namespace
}  // namespace nereid

int main() try { nereid::run(); } catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  std::fputc('\n', stderr);
  return 1;
}
