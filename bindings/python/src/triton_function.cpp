// A function of Triton's, which is another kernel for each way that its arguments are specialised.
#include <nanobind/stl/tuple.h>

#include <algorithm>
#include <memory>

#include "autotune/operation.hpp"
#include "bindings/python/src/kernel.hpp"
#include "jit/triton_cache.hpp"

namespace nereid::python {
namespace {

using Kind = KernelValue::Kind;

/// All that Triton may specialise a call on. Calls that differ here may still share a cubin.
template <template <class> class List>
struct Traits {
  List<std::int64_t> words;
  List<nb::object> objects;  ///< Constants that are not numbers, and the names of options.
};

template <class T>
using Kept = std::vector<T>;

class CallTraits : public Traits<std::pmr::vector> {
 public:
  explicit CallTraits(KernelArguments& arguments)
      : Traits{std::pmr::vector<std::int64_t>(&arguments.arena),
               std::pmr::vector<nb::object>(&arguments.arena)},
        values(&arguments.arena),
        arguments_(arguments) {
    words.reserve(3 * arguments.slots.size() + 4);
    values.reserve(arguments.slots.size());
  }

  void add_missing() { add(Tag::missing, 0); }

  void add_constant(nb::handle value) {
    int overflow = 0;
    if (PyLong_CheckExact(value.ptr()) != 0) {
      const std::int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
      if (overflow == 0) return add(Tag::integer, number);
    }
    if (PyFloat_CheckExact(value.ptr()) != 0)  // NaN is not equal to itself, and -0.0 is to 0.0.
      return add(Tag::number, std::bit_cast<std::int64_t>(PyFloat_AS_DOUBLE(value.ptr())));
    // 1 and True are equal, but are not the same constant.
    add(Tag::object, std::bit_cast<std::int64_t>(value.type().ptr()));
    if (!is_sequence(value)) return objects.push_back(nb::borrow(value));
    add(Tag::sequence, static_cast<std::int64_t>(nb::len(value)));
    objects.push_back(nb::borrow(value.type()));  // Its address must stay its own.
    for (const nb::handle item : value) add_constant(item);
  }

  void add_argument(const char* name, nb::handle object) {
    if (nb::isinstance<nb::tuple>(object)) {
      add_constant(object.type());
      add(Tag::sequence, static_cast<std::int64_t>(nb::len(object)));
      for (const nb::handle item : object) add_argument(name, item);
      return;
    }
    const KernelValue& value = values.emplace_back(arguments_.read(name, object));
    add(Tag::value, class_of(value));
    if (value.kind == Kind::descriptor) {
      static const nb::handle layout = interned("layout");  // Gluon's have one.
      add_constant(block_shape_of(object));
      add_constant(nb::getattr(object, layout, nb::none()));
    } else if (value.kind == Kind::other) {
      // Triton 3.3's descriptors are all alike to it.
      add_constant(nb::hasattr(object, "tma_desc_cpu_ptr") ? object.type() : object);
    }
  }

  [[nodiscard]] std::size_t hash() const {
    std::size_t hash = 0;
    for (const std::int64_t word : words) hash = hash * 1000003 + word;
    return hash;
  }
  [[nodiscard]] bool equals(const Traits<Kept>& other) const {
    return std::ranges::equal(words, other.words) &&
           std::ranges::equal(objects, other.objects, [](nb::handle one, nb::handle two) {
             return one.is(two) || one.equal(two);
           });
  }

  std::pmr::vector<KernelValue>
      values;  ///< The arguments that are no constants, out of their tuples.

 private:
  enum class Tag : std::uint8_t { missing, integer, number, object, sequence, value };

  static bool is_sequence(nb::handle value) {
    return nb::isinstance<nb::tuple>(value) || nb::isinstance<nb::list>(value);
  }

  /// Triton asks whether an integer is 1 or fits in 32 bits, and whether it or an address is a
  /// multiple of 16.
  static std::int64_t class_of(const KernelValue& value) {
    std::int64_t bits = 0;
    const auto append = [&](int width, int field) { bits = bits << width | field; };
    if (const auto* tensor = std::get_if<Tensor>(&value.argument.value())) {
      append(8, value.dtype.code);
      append(8, value.dtype.bits);
      append(1, std::bit_cast<std::uintptr_t>(tensor->data()) % 16 == 0 ? 1 : 0);
    } else if (value.kind == Kind::integer || value.kind == Kind::unsigned_integer ||
               value.kind == Kind::boolean) {
      const auto number = std::get<std::int64_t>(value.argument.value());
      for (const bool holds : {number == 1, std::in_range<std::int32_t>(number), number % 16 == 0})
        append(1, holds ? 1 : 0);
    }
    append(4, static_cast<int>(value.kind));
    return bits;
  }

  void add(Tag tag, std::int64_t word) {
    words.push_back(static_cast<std::int64_t>(tag));
    words.push_back(word);
  }

  KernelArguments& arguments_;
};

class TritonFunction final : public Kernel {
 public:
  /// `compiler` is a `Compiler` of _triton_compiler.py.
  TritonFunction(nb::handle compiler, nb::handle runtime)
      : Kernel(runtime),
        compiler_(nb::borrow(compiler)),
        names_(nb::cast<std::string>(compiler.attr("name")),
               nb::cast<std::vector<std::string>>(compiler.attr("names"))),
        is_constant_(nb::cast<std::vector<bool>>(compiler.attr("is_constant"))) {
    const nb::dict defaults = compiler.attr("defaults");
    for (std::size_t index = 0; index < names_.size(); ++index) {
      const nb::handle name = names_.object(index);
      defaults_.push_back(defaults.contains(name) ? nb::object(defaults[name]) : nb::object());
    }
  }

  nb::object serve(const Request& request) override {
    KernelArguments arguments;
    std::pmr::vector<std::pair<nb::handle, nb::handle>> options(&arguments.arena);
    names_.bind(request.given, arguments.slots,
                [&](nb::handle name, nb::handle value) { options.emplace_back(name, value); });
    CallTraits traits(arguments);
    for (std::size_t index = 0; index < names_.size(); ++index) {
      nb::handle& value = arguments.slots[index];
      if (!value) value = defaults_[index];
      if (!value) {
        traits.add_missing();  // The configs must have it.
      } else if (is_constant_[index]) {
        traits.add_constant(value);
      } else {
        traits.add_argument(names_.text(index), value);
      }
    }
    for (const auto& [name, value] : options) {
      traits.objects.push_back(nb::borrow(name));
      traits.add_constant(value);
    }
    traits.words.push_back(arguments.tensors.gpu());

    Variant* variant = find(traits);
    if (variant == nullptr) variant = &specialise(traits, arguments, options);
    const autotune::Operation& operation = variant->kernel.operation();
    for (std::size_t index = 0; index < variant->passed.size(); ++index) {
      arguments.add(traits.values.at(variant->passed[index]),
                    operation.definition().parameters.at(index), true);
    }
    return variant->kernel.perform(request, {operation}, arguments, names_, runtime());
  }

 private:
  struct Variant {
    Traits<Kept> traits;
    DefinedKernel kernel;
    std::vector<std::size_t> passed;  ///< Those of the values that Triton has not compiled away.
  };

  [[nodiscard]] Variant* find(const CallTraits& traits) {
    // Comparing constants may run Python, and so let another thread add a variant.
    const auto found = variants_.find(traits.hash());
    if (found == variants_.end()) return nullptr;
    const auto& alike = found->second;
    for (std::size_t index = 0; index < alike.size(); ++index) {  // NOLINT(modernize-loop-convert)
      if (traits.equals(alike[index]->traits)) return alike[index].get();
    }
    return nullptr;
  }

  [[gnu::cold]] Variant& specialise(const CallTraits& traits, const KernelArguments& arguments,
                                    std::span<const std::pair<nb::handle, nb::handle>> options) {
    if (arguments.tensors.has_tensors()) std::ignore = arguments.tensors.place_for(runtime());
    nb::dict named;
    for (std::size_t index = 0; index < names_.size(); ++index) {
      if (arguments.slots[index]) named[names_.object(index)] = arguments.slots[index];
    }
    for (const auto& [name, value] : options) named[name] = value;
    const nb::object made =
        compiler_.attr("specialise")(named, arguments.tensors.gpu(), runtime().options().interpret);
    auto variant =
        std::make_unique<Variant>(Variant{{{traits.words.begin(), traits.words.end()},
                                           {traits.objects.begin(), traits.objects.end()}},
                                          DefinedKernel(made[0]),
                                          nb::cast<std::vector<std::size_t>>(made[1])});
    return *variants_[traits.hash()].emplace_back(std::move(variant));
  }

  nb::object compiler_;
  ParameterNames names_;
  std::vector<bool> is_constant_;
  std::vector<nb::object> defaults_;
  std::unordered_map<std::size_t, std::vector<std::unique_ptr<Variant>>> variants_;  // By hash.
};

nb::object read_triton_folder(const std::string& folder) {
  const auto entry = jit::TritonEntry::read(folder);
  nb::list parameters;
  for (const auto& [name, type, multiple_of] : entry.signature.parameters())
    parameters.append(std::tuple(name, type, multiple_of));
  return nb::make_tuple(entry.spec.name, parameters);
}

std::uintptr_t address_of(nb::handle tensor) {
  TensorImporter importer(Caller::dispatcher);
  return std::bit_cast<std::uintptr_t>(
      importer.import_any("the tensor", tensor, Access::read).view.data());
}

}  // namespace

void define_triton_function(nb::module_& module) {
  nb::class_<TritonFunction, Kernel>(module, "TritonFunction")
      .def(nb::init<nb::handle, nb::handle>(), nb::arg(), nb::arg().none());
  module.def("read_triton_folder", read_triton_folder);
  module.def("address_of", address_of);
}

}  // namespace nereid::python
