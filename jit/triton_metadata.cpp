#include "jit/triton_metadata.hpp"

#include <cuda.h>

#include <algorithm>
#include <array>
#include <set>

#include "support/fail.hpp"
#include "support/text.hpp"
#include "support/yaml.hpp"

namespace nereid::jit {
namespace {

template <class... Args>
[[noreturn]] void fail_on_damage(fmt::format_string<Args...> format, Args&&... args) {
  throw YAML::Exception(YAML::Mark::null_mark(), fmt::format(format, std::forward<Args>(args)...));
}

int number_in(const YAML::Node& node, std::string_view name, int least, int most) {
  if (!node || !node.IsScalar()) fail_on_damage("'{}' is missing", name);
  const auto value = parse_integer<int>(node.Scalar());
  if (value && *value >= least && *value <= most) return *value;
  fail_on_damage("'{}' is {}, not from {} to {}", name, node.Scalar(), least, most);
}

/// Null, false, 0 or empty, as a feature is that a kernel does not use.
bool is_off(const YAML::Node& value) {
  if (!value.IsScalar()) return value.size() == 0;
  return value.Scalar().empty() || value.Scalar() == "false" || value.Scalar() == "0";
}

/// Most new fields only steer the compiler, and those must not keep a later release out.
bool speaks_of_launch(std::string_view field) {
  constexpr std::array words = {"launch",  "grid",   "cluster", "cga",         "ctas",
                                "warp",    "thread", "block",   "shared",      "smem",
                                "scratch", "stream", "pdl",     "cooperative", "desc",
                                "tma",     "param",  "args",    "priority"};
  return std::ranges::any_of(
      words, [&](const char* word) { return field.find(word) != std::string_view::npos; });
}

/// A JSON object that knows which of its fields have been read.
class Fields {
 public:
  explicit Fields(const YAML::Node& object)
      : object_(object && object.IsMap() ? object : YAML::Node(YAML::NodeType::Map)) {}

  [[nodiscard]] YAML::Node operator[](const std::string& name) {
    read_.insert(name);
    return std::as_const(object_)[name];
  }
  [[nodiscard]] bool is_on(const std::string& name) {
    const YAML::Node value = (*this)[name];
    return value && !is_off(value);
  }
  [[nodiscard]] std::string text(const std::string& name) {
    const YAML::Node value = (*this)[name];
    if (!value || !value.IsScalar()) fail_on_damage("'{}' is missing", name);
    return value.Scalar();
  }
  [[nodiscard]] int number(const std::string& name, int least = 0, int most = INT32_MAX) {
    return number_in((*this)[name], name, least, most);
  }
  [[nodiscard]] std::vector<int> numbers(const std::string& name, int least, int most) {
    const YAML::Node list = (*this)[name];
    if (!list || !list.IsSequence()) fail_on_damage("'{}' is not a list", name);
    std::vector<int> values;
    for (const YAML::Node& item : list) values.push_back(number_in(item, name, least, most));
    return values;
  }
  void ignore(std::initializer_list<std::string> names) { read_.insert(names); }

  void refuse_unread(std::string_view kernel, bool (*matters)(std::string_view)) const {
    for (const auto& field : object_) {
      const std::string& name = field.first.Scalar();
      require_supported(read_.contains(name) || is_off(field.second) || !matters(name),
                        "{} was compiled with '{}', whose effect on a launch Nereid does not know; "
                        "compile it without, or with an earlier Triton",
                        kernel, name);
    }
  }

 private:
  YAML::Node object_;
  std::set<std::string> read_;
};

/// Up to Triton 3.5 the compiler chose a cluster's shape. Since then it lies along x.
void read_cluster(Fields& json, KernelSpec& spec) {
  spec.cluster_blocks = json.number("num_ctas", 1, 16);
  if (!json.is_on("cluster_dims") || spec.cluster_blocks == 1) return;
  const std::vector<int> shape = json.numbers("cluster_dims", 1, 16);
  if (shape.size() != 3 || shape[0] * shape[1] * shape[2] != spec.cluster_blocks)
    fail_on_damage("'cluster_dims' is {}, but 'num_ctas' is {}", shape, spec.cluster_blocks);
  spec.cluster_y = shape[1];
  spec.cluster_z = shape[2];
}

/// Triton numbers the types as PTX does, and the driver has three of them in another order.
int driver_type(int ptx_type) {
  if (ptx_type == 8) return CU_TENSOR_MAP_DATA_TYPE_FLOAT32_FTZ;
  if (ptx_type == 9) return CU_TENSOR_MAP_DATA_TYPE_FLOAT64;
  return ptx_type == 10 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 : ptx_type;
}

TmaFormat read_tensor_map(Fields map, std::string_view kernel) {
  map.ignore({"elem_size"});  // The descriptor's type has it too.
  TmaFormat format{.type = driver_type(map.number("elem_type", 0, 15)),
                   .swizzle = map.number("swizzle", 0, 3),
                   .box = {},
                   .promotes_to_l2 = true};
  const std::vector<int> box = map.numbers("block_size", 1, 256);
  if (box.size() > format.box.size()) fail_on_damage("'block_size' has {} axes", box.size());
  std::ranges::copy(box, format.box.begin());
  map.refuse_unread(kernel, [](std::string_view) { return true; });
  return format;
}

void refuse_instrumentation(Fields& json, std::string_view kernel) {
  require_supported(!json.is_on("profile_scratch_size"),
                    "{} was instrumented by a profiler or a sanitizer, and has a "
                    "'profile_scratch_size'; compile it without",
                    kernel);
  require_supported(!json.is_on("instrumentation_mode") ||
                        json.text("instrumentation_mode").find("gsan") == std::string::npos,
                    "{} has gsan in its 'instrumentation_mode'; compile it without", kernel);
}

}  // namespace

TritonMetadata TritonMetadata::parse(std::string json) {
  Fields fields(parse_yaml(std::move(json)));
  TritonMetadata made{.spec = {.name = fields.text("name"), .path = ""}};
  KernelSpec& spec = made.spec;
  Fields target(fields["target"]);
  require_supported(!target.is_on("backend") || target.text("backend") == "cuda",
                    "{} was not compiled for an NVIDIA GPU: its 'backend' is not cuda", spec.name);
  made.capability = target.number("arch");
  made.num_stages = fields.number("num_stages");
  refuse_instrumentation(fields, spec.name);

  require_supported(!fields.is_on("warp_size") || fields.number("warp_size") == 32,
                    "the 'warp_size' of {} is not 32", spec.name);
  spec.threads = 32 * fields.number("num_warps", 1, 32);
  spec.shared_bytes = fields.number("shared");
  spec.starts_early = fields.is_on("launch_pdl");
  spec.cooperative = fields.is_on("launch_cooperative_grid");
  read_cluster(fields, spec);

  require_supported(
      fields["global_scratch_size"].IsDefined(),
      "{} has no 'global_scratch_size', as before Triton 3.3; compile it with a later "
      "release",
      spec.name);
  made.scratch_bytes_per_block = fields.number("global_scratch_size");
  made.scratch_alignment = fields.number("global_scratch_align", 1);
  made.scratch_pointers = fields["profile_scratch_size"].IsDefined() ? 2 : 1;
  if (fields.is_on("tensordesc_meta")) {
    for (const YAML::Node& map : fields["tensordesc_meta"])
      made.tensor_maps.push_back(read_tensor_map(Fields(map), spec.name));
  }

  // `shared` already counts what the first two ask for.
  fields.ignore({"num_buffers_warp_spec", "min_shared_mem", "profile_scratch_align"});
  fields.refuse_unread(spec.name, speaks_of_launch);
  return made;
}

}  // namespace nereid::jit
