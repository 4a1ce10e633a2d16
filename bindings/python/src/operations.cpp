// The calls that launch kernels. _torch/schemas.py lists the same arguments in the same order.
#include <algorithm>
#include <array>
#include <functional>
#include <utility>

#include "bindings/python/src/arguments.hpp"
#include "bindings/python/src/weights.hpp"
#include "operations/flash/drop_ins.hpp"
#include "operations/kv_cache/attention.hpp"
#include "operations/paged/plan.hpp"

namespace nereid::python {
namespace {

/// A call of `Owner`, which is a runtime or a plan.
template <class Owner>
class Call : public Arguments {
 public:
  explicit Call(const Given& given) : Arguments(given), owner_(read_owner()) {
    tensors.choose_stream(keyword("stream"));
  }

  [[nodiscard]] Owner& owner() const { return owner_; }
  [[nodiscard]] Place place() const {
    if constexpr (std::is_same_v<Owner, Runtime>) {
      return tensors.place_for(owner_);
    } else {
      return tensors.place_for(owner_.state().runtime);
    }
  }

  template <class Work>
  void launch(Work work) const {
    require_all_read();
    run_at(place(), [&](Stream stream) {
      work(stream);
      wait_if_unordered(tensors, stream);
    });
    tensors.finish();
  }
  template <class Args>
  void launch(void (*operation)(Owner&, const Args&, Stream), const Args& args) const {
    launch([&](Stream stream) { operation(owner_, args, stream); });
  }

 private:
  Owner& read_owner() {
    if constexpr (std::is_same_v<Owner, Runtime>) {
      return runtime_from(keyword("runtime"));
    } else {
      const nb::handle wrapper = keyword("plan");
      if (wrapper.is_none()) fail_on_type("plan", wrapper);
      return *native<Owner>("plan", wrapper);
    }
  }

  Owner& owner_;
};

void put_tokens_first(std::initializer_list<Tensor*> tensors) {
  for (Tensor* tensor : tensors) {
    if (tensor->rank() >= 3) *tensor = tensor->transpose(tensor->rank() - 3, tensor->rank() - 2);
  }
}

Pairing read_pairing(Arguments& call) {
  return call.value<bool>("interleaved") ? Pairing::interleaved : Pairing::half_split;
}

constexpr std::size_t rotary_fields = 10;

void read_rotary(Arguments& call, RopeArgs& args) {
  args.positions = call.input("positions");
  args.base = call.optional<double>("base");
  args.frequencies = native<RopeFrequencies>("frequencies", call.next("frequencies"));
  args.cos = call.input("cos");
  args.sin = call.input("sin");
  args.rotary_dim = call.value<int>("rotary_dim");
  args.pairing = read_pairing(call);
  const auto sections = call.value<std::vector<int>>("sections");
  require(sections.size() <= RopeSections::max_axes, "there can be {} sections at most, not {}",
          RopeSections::max_axes, sections.size());
  std::ranges::copy(sections, args.sections.pairs.begin());
  args.sections.interleaved = call.value<bool>("interleaved_sections");
  args.inverse = call.value<bool>("inverse");
}

/// Reads an input and its output. With no output, the input is what is written.
[[gnu::always_inline]] inline void read_rotated(Arguments& call, const char* name,
                                                const char* out_name, Tensor& in, Tensor& out) {
  const nb::handle source = call.next(name);
  const nb::handle target = call.keyword(out_name);
  in = call.tensors.import(name, source, target.is_none() ? Access::write : Access::read);
  out = call.tensors.import(out_name, target, Access::write);
}

void call_rope(const Given& given) {
  Call<Runtime> call(given);
  RopeArgs args;
  read_rotated(call, "q", "q_out", args.q, args.q_out);
  read_rotated(call, "k", "k_out", args.k, args.k_out);
  if (call.value<bool>("heads_first"))
    put_tokens_first({&args.q, &args.k, &args.q_out, &args.k_out});
  call.group("rotary", rotary_fields, [&] { read_rotary(call, args); });
  args.config = call.config();
  call.launch(rope, args);
}

void call_stacked_rope(const Given& given) {
  Call<Runtime> call(given);
  const Tensor qk = call.output("qk");
  Argument("qk", qk).has_shape("[batch, seq, 2, heads, head_dim]",
                               {any_size, any_size, 2, any_size, any_size});
  const RopeArgs args = {.q = qk.select(2, 0),
                         .k = qk.select(2, 1),
                         .positions = call.input("position_ids"),
                         .config = call.config()};
  call.launch(rope, args);
}

nb::object finish_flash_attention(Call<Runtime>& call, const Imported& q) {
  const Imported k = call.imported("k");
  const Imported v = call.imported("v");
  const bool heads_first = call.value<bool>("heads_first");
  FlashArgs args = {.q = q.view,
                    .k = k.view,
                    .v = v.view,
                    .out = call.result(q, v, heads_first),
                    .lse = call.output("lse"),
                    .causal = call.value<bool>("causal"),
                    .scale = call.optional<double>("scale"),
                    .scoring = call.scoring(),
                    .scales = call.scales(),
                    .query_offsets = call.input("query_offsets"),
                    .key_offsets = call.input("key_offsets"),
                    .config = call.config(),
                    .batch_invariant = call.value<bool>("batch_invariant")};
  if (heads_first) put_tokens_first({&args.q, &args.k, &args.v, &args.out});
  call.launch(flash_attention, args);
  return call.result();
}

nb::object call_flash_attention(const Given& given) {
  Call<Runtime> call(given);
  return finish_flash_attention(call, call.imported("q"));
}

/// It gives None if the head dim needs padding.
nb::object call_flash_attention_unless_odd(const Given& given) {
  Call<Runtime> call(given);
  const Imported q = call.imported("q");
  return needs_no_padding(q.view) ? finish_flash_attention(call, q) : nb::none();
}

/// PyTorch's attention with no mask. It gives None if the tensors need any work first.
nb::object call_usual_sdpa(const Given& given) {
  Call<Runtime> call(given);
  const Imported q = call.imported("q");
  const Imported k = call.imported("k");
  const Imported v = call.imported("v");
  const bool causal = call.value<bool>("is_causal");
  if (!is_usual_sdpa(q.view, k.view, v.view, causal, call.value<bool>("enable_gqa"))) [[unlikely]]
    return nb::none();
  const FlashArgs args = {.q = q.view.transpose(1, 2),
                          .k = k.view.transpose(1, 2),
                          .v = v.view.transpose(1, 2),
                          .out = call.result(q, v, true).transpose(1, 2),
                          .causal = causal,
                          .scale = call.optional<double>("scale")};
  call.launch(flash_attention, args);
  return call.result();
}

nb::object call_merge(const Given& given) {
  Call<Runtime> call(given);
  const nb::handle given_outs = call.next("outs");
  const std::vector<Tensor> outs = call.inputs("a part's out", given_outs);
  const std::vector<Tensor> lses = call.inputs("a part's lse", call.next("lses"));
  require(!outs.empty() && outs[0] && outs.size() == lses.size(), "a part needs an out and an lse");
  std::vector<AttentionResult> parts;
  std::ranges::transform(outs, lses, std::back_inserter(parts),
                         [](const auto&... halves) { return AttentionResult{halves...}; });
  const nb::object first_out = given_outs[0];
  const Imported first = {first_out, outs[0]};
  const MergeArgs args = {parts, {call.result(first, first), call.output("lse")}, call.config()};
  call.launch(merge, args);
  return call.result();
}

void call_append(const Given& given) {
  Call<PagedPlan> call(given);
  AppendArgs args = {.k = call.input("k"),
                     .v = call.input("v"),
                     .cache = {call.output("k_cache"), call.output("v_cache")},
                     .slots = call.input("slots"),
                     .scales = call.scales()};
  RopeArgs rotary;
  read_rotated(call, "q", "q_out", rotary.q, rotary.q_out);
  call.group("rotary", rotary_fields, [&] { read_rotary(call, args.rotary.emplace(rotary)); });
  require(args.rotary || (!rotary.q && !rotary.q_out),
          "q is only given to be rotated, so it needs rotary");
  args.config = call.config();
  call.launch(append, args);
}

/// Those that follow q and the cache.
[[gnu::always_inline]] inline PagedArgs read_paged(Arguments& call, const Imported& q,
                                                   const Imported& k, const Imported& v) {
  return {.q = q.view,
          .cache = {k.view, v.view},
          .block_table = call.input("block_table"),
          .lengths = call.input("lengths"),
          .out = call.result(q, v),
          .lse = call.output("lse"),
          .scale = call.optional<double>("scale"),
          .scoring = call.scoring(),
          .scales = call.scales(),
          .query_offsets = call.input("query_offsets"),
          .page_offsets = call.input("page_offsets"),
          .causal = call.value<bool>("causal"),
          .tree_mask = call.input("tree_mask"),
          .shared_prefixes = call.value<bool>("shared_prefixes"),
          .batch_invariant = call.value<bool>("batch_invariant"),
          .max_queries = call.value<std::int64_t>("max_queries"),
          .config = call.config()};
}

nb::object call_paged_attention(const Given& given) {
  Call<PagedPlan> call(given);
  const Imported q = call.imported("q");
  const Imported k = call.imported("k_cache");
  const Imported v = call.imported("v_cache");
  call.launch(paged_attention, read_paged(call, q, k, v));
  return call.result();
}

nb::object call_attention_step(const Given& given) {
  Call<PagedPlan> call(given);
  const Imported q = call.imported("q");
  const Imported k = call.imported("k_cache", Access::write);
  const Imported v = call.imported("v_cache", Access::write);
  StepArgs args = {.attention = read_paged(call, q, k, v),
                   .k = call.input("k"),
                   .v = call.input("v"),
                   .slots = call.input("slots"),
                   .q_norm = call.input("q_norm"),
                   .k_norm = call.input("k_norm"),
                   .norm_eps = call.value<double>("norm_eps")};
  call.group("rotary", rotary_fields, [&] { read_rotary(call, args.rotary.emplace()); });
  call.launch(attention_step, args);
  return call.result();
}

void call_find_shared_prefixes(const Given& given) {
  Call<PagedPlan> call(given);
  const PagedArgs args = {.block_table = call.input("block_table"),
                          .lengths = call.input("lengths"),
                          .query_offsets = call.input("query_offsets"),
                          .page_offsets = call.input("page_offsets")};
  call.launch(find_shared_prefixes, args);
}

/// What memory it asks for comes from the allocator of q, which keeps it for the stream or the
/// graph.
nb::object call_kv_cache_attention(const Given& given) {
  Call<Runtime> call(given);
  std::vector<nb::object> borrowed;
  Imported q = call.imported("q");
  if (needs_gathering(q.view)) {
    q.object = borrowed.emplace_back(q.object.attr("contiguous")());
    q.view = call.tensors.import("q", q.object, Access::read);
  }
  const nb::handle new_k = call.keyword("k");
  const Access cache_access = new_k.is_none() ? Access::read : Access::write;
  const Imported k = call.imported("k_cache", cache_access);
  const Imported v = call.imported("v_cache", cache_access);
  const KvCacheArgs args = {.q = q.view,
                            .k_cache = k.view,
                            .v_cache = v.view,
                            .out = call.result(q, v),
                            .lse = call.output("lse"),
                            .k = call.tensors.import("k", new_k, Access::read),
                            .v = call.input("v"),
                            .cos = call.input("rotary_cos"),
                            .sin = call.input("rotary_sin"),
                            .pairing = read_pairing(call),
                            .cached = call.input("cache_seqlens"),
                            .cached_by_all = call.optional<std::int64_t>("cache_seqlen"),
                            .key_offsets = call.input("cu_seqlens_k"),
                            .query_offsets = call.input("cu_seqlens_q"),
                            .max_queries = call.optional<std::int64_t>("max_seqlen_q").value_or(0),
                            .rows = call.input("cache_batch_idx"),
                            .left_padding = call.input("cache_leftpad"),
                            .block_table = call.input("block_table"),
                            .causal = call.value<bool>("causal"),
                            .scale = call.optional<double>("softmax_scale"),
                            .scoring = call.scoring(),
                            .batch_invariant = call.value<bool>("batch_invariant")};
  const auto allocate = [&](std::size_t bytes) {
    const nb::gil_scoped_acquire alone;
    const std::size_t elements = bytes / size_of(q.view.dtype());
    const nb::handle memory = borrowed.emplace_back(q.object.attr("new_empty")(elements));
    return call.tensors.import("the workspace", memory, Access::fresh).data();
  };
  call.launch(
      [&](Stream stream) { kv_cache_attention(call.owner(), args, std::ref(allocate), stream); });
  return call.result();
}

PackedWeights read_weights(Arguments& call) {
  return {call.input("packed"), format_from(call.next("format"))};
}

/// A workspace comes from the allocator of x, which keeps it for the stream or the graph.
nb::object call_quantized_linear(const Given& given) {
  Call<Runtime> call(given);
  const Imported x = call.imported("x");
  const PackedWeights weights = read_weights(call);
  Argument("x", x.view).has_shape("[rows, inputs]", {any_size, weights.format.inputs});
  const auto allocate = [&](int columns) {
    return interop("empty")(x.object, x.view.size(0), columns);
  };
  const nb::handle given_out = call.next("out");
  const bool is_new = given_out.is_none();
  nb::object out = is_new ? allocate(weights.format.outputs) : nb::borrow(given_out);
  LinearArgs args = {.x = x.view,
                     .weights = weights,
                     .out = call.tensors.import("out", out, is_new ? Access::fresh : Access::write),
                     .bias = call.input("bias"),
                     .config = call.config()};
  nb::object workspace;
  if (needs_workspace(args)) {
    workspace = allocate(weights.format.depth);
    args.workspace = call.tensors.import("the workspace", workspace, Access::fresh);
  }
  call.launch(quantized_linear, args);
  return out;
}

void call_dequantize_weights(const Given& given) {
  Call<Runtime> call(given);
  const PackedWeights weights = read_weights(call);
  const Tensor dense = call.output("dense");
  call.launch([&](Stream stream) { dequantize_weights(call.owner(), weights, dense, stream); });
}

/// Passes a call on to the function of the same name in _torch/calls.py.
[[gnu::cold]] PyObject* call_through_dispatcher(const char* name, const Given& given) {
  const nb::object function = nb::module_::import_("nereid._torch.calls").attr(name);
  return PyObject_Vectorcall(function.ptr(), given.positional.data(), given.positional.size(),
                             given.keywords);
}

template <auto call>
const char* name_of_call = nullptr;

template <auto call, Caller caller>
PyObject* enter(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t count,
                PyObject* keywords) try {
  const Given given = {{arguments, static_cast<std::size_t>(count)}, keywords, caller};
  try {
    if constexpr (std::is_void_v<decltype(call(given))>) {
      call(given);
      Py_RETURN_NONE;
    } else {
      return call(given).release().ptr();
    }
  } catch (const NeedsDispatcher&) {
    return call_through_dispatcher(name_of_call<call>, given);
  }
} catch (const std::exception&) {
  raise_current_exception();
  return nullptr;
}

/// A function of nanobind's own would first copy its arguments into a tuple and a dict.
template <auto call, Caller caller>
PyMethodDef method(const char* name) {
  name_of_call<call> = name;
  const auto untyped = reinterpret_cast<void (*)()>(&enter<call, caller>);
  return {name, reinterpret_cast<PyCFunction>(untyped), METH_FASTCALL | METH_KEYWORDS, nullptr};
}

template <Caller caller>
void add_calls(nb::handle module) {
  static std::array methods = {
      method<call_rope, caller>("rope"),
      method<call_stacked_rope, caller>("stacked_rope"),
      method<call_flash_attention, caller>("flash_attention"),
      method<call_flash_attention_unless_odd, caller>("flash_attention_unless_odd"),
      method<call_usual_sdpa, caller>("usual_sdpa"),
      method<call_merge, caller>("merge"),
      method<call_append, caller>("append"),
      method<call_paged_attention, caller>("paged_attention"),
      method<call_attention_step, caller>("attention_step"),
      method<call_find_shared_prefixes, caller>("find_shared_prefixes"),
      method<call_kv_cache_attention, caller>("kv_cache_attention"),
      method<call_quantized_linear, caller>("quantized_linear"),
      method<call_dequantize_weights, caller>("dequantize_weights"),
      PyMethodDef{}};
  if (PyModule_AddFunctions(module.ptr(), methods.data()) != 0) throw nb::python_error();
}

}  // namespace

void define_operations(nb::module_& module) {
  add_calls<Caller::user>(module);
  add_calls<Caller::dispatcher>(module.def_submodule("dispatched"));
}

}  // namespace nereid::python
