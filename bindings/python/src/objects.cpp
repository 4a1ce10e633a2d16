// What calls refer to: runtimes, frequencies, score functions, plans and pools.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>

#include <array>

#include "bindings/python/src/arguments.hpp"
#include "bindings/python/src/weights.hpp"

namespace nereid::python {
namespace {

/// Reads the attributes of a dataclass into the members of the same names.
class Fields {
 public:
  explicit Fields(nb::handle object) : object_(object) {}

  [[nodiscard]] bool is(std::string_view type) const {
    return type == nb::str(object_.type().attr("__name__")).c_str();
  }
  [[nodiscard]] nb::object at(const char* name) const { return object_.attr(name); }

  /// None leaves the member's default.
  template <class T>
  const Fields& operator()(const char* name, T& member) const {
    if (!at(name).is_none()) member = convert<T>(name, at(name));
    return *this;
  }
  template <class T>
  const Fields& operator()(const char* name, std::optional<T>& member) const {
    return at(name).is_none() ? *this : (*this)(name, member.emplace());
  }

 private:
  nb::handle object_;
};

RuntimeOptions options_from(const nb::dict& changes) {
  RuntimeOptions options = RuntimeOptions::from_environment();
  const auto change = [&]<class T>(const char* name, T& option) {
    if (!changes[name].is_none()) option = convert<T>(name, changes[name]);
  };
  change("cache_dir", options.cache_dir);
  change("max_cache_bytes", options.max_cache_bytes);
  change("interpret", options.interpret);
  change("interpret_chip", options.interpret_chip);
  change("host_compiler", options.host_compiler);
  change("nvrtc", options.nvrtc);
  change("autotune", options.autotune);
  change("always_compile", options.always_compile);
  change("require_prepared", options.require_prepared);
  change("max_multiprocessors", options.max_multiprocessors);
  return options;
}

RopeFrequencies scaled_frequencies(int rotary_dim, double base, nb::handle scaling) {
  const Fields read(scaling);
  const auto make = [&](const RopeScaling& how) { return RopeFrequencies(rotary_dim, base, how); };
  if (scaling.is_none()) return make({});
  if (read.is("LinearScaling")) {
    LinearScaling s;
    read("factor", s.factor);
    return make(s);
  }
  if (read.is("DynamicNtkScaling")) {
    DynamicNtkScaling s;
    read("factor", s.factor)("original_length", s.original_length)("length", s.length);
    return make(s);
  }
  if (read.is("YarnScaling")) {
    YarnScaling s;
    read("factor", s.factor)("original_length", s.original_length)("truncate", s.truncate);
    read("beta_fast", s.beta_fast)("beta_slow", s.beta_slow)("magnitude", s.magnitude);
    read("mscale", s.mscale)("mscale_all_dim", s.mscale_all_dim);
    return make(s);
  }
  if (read.is("LongRopeScaling")) {
    std::vector<double> short_factors;
    std::vector<double> long_factors;
    read("short_factors", short_factors)("long_factors", long_factors);
    LongRopeScaling s{short_factors, long_factors};
    read("factor", s.factor)("original_length", s.original_length)("length", s.length);
    read("magnitude", s.magnitude);
    return make(s);
  }
  if (!read.is("Llama3Scaling")) fail_on_type("scaling", scaling);
  Llama3Scaling s;
  read("factor", s.factor)("original_length", s.original_length);
  read("low_freq_factor", s.low_freq_factor)("high_freq_factor", s.high_freq_factor);
  return make(s);
}

ScoreFunction score_function(std::string range, std::string mask, std::string score,
                             const nb::dict& tensors) {
  ScoreFunction::Source source = {std::move(range), std::move(mask), std::move(score)};
  for (const auto [name, kind] : tensors) {
    const auto [dtype, rank] = convert<std::pair<nb::object, int>>("a (dtype, rank)", kind);
    source.tensors.push_back(
        {convert<std::string>("a tensor's name", name), convert<Dtype>("dtype", dtype), rank});
  }
  return ScoreFunction(std::move(source));
}

/// What flash and paged shapes have in common, but for the scoring.
template <class Shape>
Shape attention_shape(const Fields& read) {
  Shape s;
  read("dtype", s.dtype)("q_heads", s.q_heads)("kv_heads", s.kv_heads)("head_dim", s.head_dim);
  read("value_dim", s.value_dim)("causal", s.causal)("scale", s.scale)("strided", s.strided);
  read("batch_invariant", s.batch_invariant);
  return s;
}

PagedShape paged_shape(nb::handle shape) {
  const Fields read(shape);
  if (!read.is("PagedShape")) fail_on_type("shape", shape);
  auto s = attention_shape<PagedShape>(read);
  s.kv_dtype = s.dtype;
  read("page_size", s.page_size)("kv_dtype", s.kv_dtype)("shared_prefixes", s.shared_prefixes);
  read("ragged", s.ragged)("tree_mask", s.tree_mask);
  return s;
}

RopeShape rope_shape(nb::handle shape) {
  const Fields read(shape);
  if (!read.is("RopeShape")) fail_on_type("shape", shape);
  RopeShape s;
  bool interleaved = false;
  read("dtype", s.dtype)("q_heads", s.q_heads)("k_heads", s.k_heads)("head_dim", s.head_dim);
  read("rotary_dim", s.rotary_dim)("interleaved", interleaved)("position_axes", s.position_axes);
  read("table_dtype", s.table_dtype)("out_of_place", s.out_of_place);
  s.pairing = interleaved ? Pairing::interleaved : Pairing::half_split;
  return s;
}

std::size_t prepare_shape(nb::handle wrapper, nb::handle stream, nb::handle shape,
                          std::int64_t max_batch, std::int64_t max_length) {
  Runtime& runtime = runtime_from(wrapper);
  const Fields read(shape);
  const auto load = [&](const auto& converted) {
    return run_at(place_from(runtime, stream), [&](Stream chosen) {
      return prepare(runtime, converted, {max_batch, max_length}, chosen);
    });
  };
  const auto load_attention = [&](nb::handle scored, Scoring& converted_scoring,
                                  const auto& converted) {
    const nb::object given = Fields(scored).at("scoring");
    const std::array arguments = {given.ptr()};
    // Only dtypes are read, which is nothing that torch need know of.
    Arguments scoring({.positional = arguments, .caller = Caller::dispatcher});
    converted_scoring = scoring.scoring();
    return load(converted);
  };
  if (read.is("PagedShape")) {
    PagedShape s = paged_shape(shape);
    return load_attention(shape, s.scoring, s);
  }
  if (read.is("StepShape")) {
    StepShape s = {paged_shape(read.at("paged"))};
    if (!read.at("rotary").is_none()) s.rotary = rope_shape(read.at("rotary"));
    read("q_norm", s.q_norm)("k_norm", s.k_norm);
    return load_attention(read.at("paged"), s.paged.scoring, s);
  }
  if (read.is("FlashShape")) {
    auto s = attention_shape<FlashShape>(read);
    read("packed", s.packed);
    return load_attention(shape, s.scoring, s);
  }
  if (read.is("MergeShape")) {
    MergeShape s;
    read("dtype", s.dtype)("dtype", s.result_dtype)("result_dtype", s.result_dtype)("dim", s.dim);
    return load(s);
  }
  if (read.is("LinearShape")) {
    LinearShape s = {.format = format_from(read.at("format"))};
    read("dtype", s.dtype)("strided", s.strided);
    return load(s);
  }
  if (read.is("RotaryAppendShape"))
    return load(RotaryAppendShape{paged_shape(read.at("paged")), rope_shape(read.at("rotary"))});
  return load(rope_shape(shape));
}

void define_runtime(nb::module_& module) {
  nb::class_<Runtime>(module, "Runtime")
      .def("__init__", [](Runtime* self, const nb::dict& changes) {
        new (self) Runtime(options_from(changes));
      });
  module.def("prepare", prepare_shape, nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(),
             nb::arg());
  module.def(
      "device",
      [](nb::handle wrapper) {
        Runtime& runtime = runtime_from(wrapper);
        const DeviceInfo info = run_at(place_from(runtime, nb::none()),
                                       [&](Stream stream) { return runtime.device(stream); });
        return std::tuple(info.name, info.arch, info.multiprocessors, info.interpreted);
      },
      nb::arg().none());
  module.def(
      "kernels",
      [](nb::handle wrapper) {
        nb::list all;
        for (const KernelInfo& info : runtime_from(wrapper).kernels())
          all.append(
              std::tuple(info.name, info.constants, info.key, info.compiled, info.milliseconds));
        return all;
      },
      nb::arg().none());
}

void define_scoring_and_angles(nb::module_& module) {
  nb::class_<ScoreFunction>(module, "ScoreFunction");  // NOLINT(bugprone-unused-raii)
  module.def("score_function", score_function);
  nb::class_<RopeFrequencies>(module, "RopeFrequencies")
      .def(nb::init<std::vector<double>, double>())
      .def("magnitude", &RopeFrequencies::magnitude)
      .def("radians", [](const RopeFrequencies& self) {
        return std::vector<double>(self.radians().begin(), self.radians().end());
      });
  module.def("scaled_frequencies", scaled_frequencies, nb::arg(), nb::arg(), nb::arg().none());
}

PagePoolSize pool_size(nb::handle size) {
  const Fields read(size);
  PagePoolSize s;
  read("layers", s.layers)("pages", s.pages)("max_length", s.max_length);
  read("max_batch", s.max_batch)("max_tokens", s.max_tokens);
  read("sliding_window", s.sliding_window);
  return s;
}

struct PlacedPool {
  PagePool pool;
  Place place;
};

nb::tuple export_all(nb::handle self, std::initializer_list<Tensor> tensors) {
  nb::list all;
  for (const Tensor& tensor : tensors)
    all.append(export_tensor(tensor, nb::cast<PlacedPool&>(self).place.gpu, self));
  return nb::tuple(all);
}

nb::tuple export_batch(nb::handle self, const PagedBatch& batch) {
  return export_all(self, {batch.positions, batch.slots, batch.lengths, batch.query_offsets,
                           batch.page_offsets, batch.block_table});
}

std::vector<Extension> extensions_of(const std::vector<std::pair<std::uint64_t, int>>& batch) {
  std::vector<Extension> extensions;
  extensions.reserve(batch.size());
  for (const auto& [sequence, tokens] : batch) extensions.push_back({SequenceId{sequence}, tokens});
  return extensions;
}

void keep_branches(PlacedPool& self,
                   const std::vector<std::tuple<std::uint64_t, int, std::vector<int>>>& given) {
  std::vector<Branch> branches;
  branches.reserve(given.size());
  for (const auto& [sequence, drafts, accepted] : given)
    branches.push_back({SequenceId{sequence}, drafts, accepted});
  self.pool.keep_branches(branches);
}

void define_plan_and_pool(nb::module_& module) {
  nb::class_<PagedPlan>(module, "PagedPlan")
      .def(
          "__init__",
          [](PagedPlan* self, nb::handle wrapper, nb::handle stream, nb::handle shape) {
            Runtime& runtime = runtime_from(wrapper);
            const PagedShape converted = paged_shape(shape);
            run_at(place_from(runtime, stream),
                   [&](Stream chosen) { new (self) PagedPlan(runtime, converted, chosen); });
          },
          nb::arg().none(), nb::arg().none(), nb::arg(), nb::keep_alive<1, 2>())
      .def("check", &PagedPlan::check);

  using Id = std::uint64_t;
  using Batch = std::vector<std::pair<Id, int>>;
  using Self = nb::pointer_and_handle<PlacedPool>;
  nb::class_<PlacedPool>(module, "PagePool")
      .def(
          "__init__",
          [](PlacedPool* self, nb::handle wrapper, nb::handle stream, nb::handle shape,
             nb::handle given_size) {
            Runtime& runtime = runtime_from(wrapper);
            const PagedShape converted = paged_shape(shape);
            const PagePoolSize size = pool_size(given_size);
            const Place place = place_from(runtime, stream);
            run_at(place, [&](Stream chosen) {
              new (self) PlacedPool{{runtime, converted, size, chosen}, place};
            });
          },
          nb::arg().none(), nb::arg().none(), nb::arg(), nb::arg(), nb::keep_alive<1, 2>())
      .def("cache",
           [](Self self, int layer) {
             const PagedCache cache = self.p->pool.cache(layer);
             return export_all(self.h, {cache.k, cache.v});
           })
      .def("allocate", [](PlacedPool& self) { return static_cast<Id>(self.pool.allocate()); })
      .def("fork",
           [](PlacedPool& self, Id id) { return static_cast<Id>(self.pool.fork(SequenceId{id})); })
      .def("truncate",
           [](PlacedPool& self, Id id, int length) { self.pool.truncate(SequenceId{id}, length); })
      .def("keep_branches", keep_branches)
      .def("free", [](PlacedPool& self, Id id) { self.pool.free(SequenceId{id}); })
      .def("length", [](PlacedPool& self, Id id) { return self.pool.length(SequenceId{id}); })
      .def("free_pages", [](PlacedPool& self) { return self.pool.free_pages(); })
      .def("pages_needed",
           [](PlacedPool& self, const Batch& batch) {
             return self.pool.pages_needed(extensions_of(batch));
           })
      .def("extend",
           [](Self self, const Batch& batch) {
             return export_batch(self.h, self.p->pool.extend(extensions_of(batch)));
           })
      .def("padded_batch", [](Self self, int sequences, int tokens) {
        return export_batch(self.h, self.p->pool.padded_batch(sequences, tokens));
      });
}

}  // namespace

void define_objects(nb::module_& module) {
  define_runtime(module);
  define_scoring_and_angles(module);
  define_plan_and_pool(module);
}

}  // namespace nereid::python
