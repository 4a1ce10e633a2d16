#include "jit/triton_cache.hpp"

#include <algorithm>

#include "jit/cache_entry.hpp"
#include "jit/cubin.hpp"
#include "jit/triton_ir.hpp"
#include "nereid/selection.hpp"
#include "support/dtype.hpp"
#include "support/fail.hpp"
#include "support/files.hpp"
#include "support/text.hpp"
#include "support/yaml.hpp"

namespace nereid::jit {
namespace fs = std::filesystem;
namespace {

std::string read_beside(fs::path cubin, const char* extension, std::uint64_t max_bytes) {
  const fs::path& path = cubin.replace_extension(extension);
  auto content = read_file(path, max_bytes);
  if (!content) {
    fail(ErrorCode::bad_file,
         "{} is missing. Copy the whole folder, and leave TRITON_STORE_BINARY_ONLY unset",
         path.string());
  }
  return std::move(*content);
}

/// From Triton 3.4 on, `.source` has the IR as it was before any pass. Only there is a descriptor
/// still one parameter on a GPU with no TMA.
std::vector<KernelParameter> read_parameters(const fs::path& cubin, const std::string& name) {
  const auto source = read_file(fs::path(cubin).replace_extension(".source"));
  auto parameters = declared_parameters(source.value_or(""), name);
  if (!parameters)
    parameters = declared_parameters(read_beside(cubin, ".ttir", max_text_bytes), name);
  if (!parameters) {
    fail(ErrorCode::bad_file, "the .ttir in {} does not declare {}", cubin.parent_path().string(),
         name);
  }
  return std::move(*parameters);
}

/// The first number in a name such as bf16 or f8E5M2. Nereid's own names go by their dtypes.
int bytes_of(std::string_view element) {
  if (const auto dtype = find_dtype(element)) return size_of(*dtype);
  element.remove_prefix(std::min(element.find_first_of("123456789"), element.size()));
  return parse_integer<int>(element.substr(0, element.find('E'))).value_or(0) / 8;
}

/// Takes each descriptor's sizes and strides out of the list, since its tensor has them.
std::vector<TritonDescriptor> gather_descriptors(std::vector<KernelParameter>& parameters,
                                                 const TritonMetadata& metadata) {
  const std::string& kernel = metadata.spec.name;
  std::vector<TritonDescriptor> descriptors;
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const KernelParameter& parameter = parameters[index];
    const std::string_view element = descriptor_element(parameter.type);
    if (element.empty()) continue;
    const int rank = static_cast<int>(std::ranges::count(parameter.type, ',')) + 1;
    const auto layout = parameters.begin() + index + 1;
    bool is_known = rank <= Tensor::max_rank && parameters.end() - layout >= 2 * rank;
    for (int at = 0; is_known && at < 2 * rank; ++at)
      is_known = layout[at].type == (at < rank ? "i32" : "i64") && layout[at].multiple_of == 1;
    require_supported(is_known && bytes_of(element) > 0,
                      "{}: {} is a {} that Nereid does not know how to pass", kernel,
                      parameter.name, parameter.type);
    descriptors.push_back(
        {index, rank, bytes_of(element), element[0] != 'i' && element != "boolean"});
    parameters.erase(layout, layout + 2 * rank);
  }
  require_supported(descriptors.size() <= TritonEntry::max_descriptors,
                    "{} has {} tensor descriptors, and {} is the most", kernel, descriptors.size(),
                    TritonEntry::max_descriptors);
  const std::vector<TmaFormat>& maps = metadata.tensor_maps;
  for (std::size_t index = 0; index < maps.size(); ++index) {
    require_supported(
        maps.size() == descriptors.size() &&
            std::ranges::count(maps[index].box, 0) == Tensor::max_rank - descriptors[index].rank,
        "the 'tensordesc_meta' of {} does not match its tensor descriptors", kernel);
    descriptors[index].tma = maps[index];
  }
  return descriptors;
}

/// The bytes of each value that a launch would pass.
std::vector<int> passed_sizes(const TritonEntry& entry) {
  std::vector<int> sizes;
  const auto add = [&](int count, int bytes) { sizes.insert(sizes.end(), count, bytes); };
  for (std::size_t index = 0; index < entry.signature.parameters().size(); ++index) {
    const auto found = std::ranges::find(entry.descriptors, index, &TritonDescriptor::parameter);
    if (found == entry.descriptors.end()) {
      add(1, entry.signature.type(index).bytes);
      continue;
    }
    if (found->tma) {
      add(1, sizeof(TensorDescriptor));
    } else {
      add(1 + 2 * found->rank, 8);
      add(found->flags, 1);
    }
    add(found->rank, 4);
    add(found->rank, 8);
  }
  add(entry.scratch_pointers, sizeof(void*));
  return sizes;
}

/// The driver reads each parameter that the cubin has, whatever it is given. Only the cubin says
/// how many flags a descriptor has, which is one more in some releases than in those before.
void fit_to_cubin(TritonEntry& entry, const fs::path& path) {
  const auto real = parameter_sizes(entry.cubin, entry.spec.name);
  if (!real) fail(ErrorCode::bad_file, "{} does not hold {}", path.string(), entry.spec.name);
  const std::vector<int> with_no_flags = passed_sizes(entry);
  for (int flags = 0; flags <= 2; ++flags) {
    for (TritonDescriptor& descriptor : entry.descriptors) descriptor.flags = flags;
    if (passed_sizes(entry) != *real) continue;
    require_supported(real->size() <= PackedArguments::capacity,
                      "{} has {} parameters in its cubin, and {} is the most", entry.spec.name,
                      real->size(), PackedArguments::capacity);
    return;
  }
  fail(
      ErrorCode::unsupported,
      "{}({}) has a calling convention that Nereid does not know: its cubin takes parameters of {} "
      "bytes, but its IR and its JSON account for {}",
      entry.spec.name, to_string(entry.signature), *real, with_no_flags);
}

TritonEntry read_entry(const fs::path& path) {
  const TritonMetadata metadata = TritonMetadata::parse(read_beside(path, ".json", max_yaml_bytes));
  const std::string& name = metadata.spec.name;
  std::vector<KernelParameter> parameters = read_parameters(path, name);
  std::vector<TritonDescriptor> descriptors = gather_descriptors(parameters, metadata);
  TritonEntry entry{metadata,
                    {name, std::move(parameters), Signature::Bf16::truncated},
                    std::move(descriptors),
                    read_beside(path, ".cubin", CacheEntry::max_bytes)};
  entry.spec.path = path;
  // Triton keeps no checksum.
  if (!is_whole_cubin(entry.cubin))
    fail(ErrorCode::bad_file, "{} is not a whole cubin", path.string());
  fit_to_cubin(entry, path);
  return entry;
}

}  // namespace

TritonEntry TritonEntry::read(const fs::path& folder) {
  const std::vector<fs::path> cubins = triton_cubins(folder);
  if (cubins.size() != 1) {
    fail(ErrorCode::bad_file,
         "{} holds {} cubins. Name one kernel's folder; nereid cache list --triton shows them",
         folder.string(), cubins.size());
  }
  try {
    return read_entry(cubins[0]);
  } catch (const YAML::Exception& error) {
    fail(ErrorCode::bad_file, "{}: {}", fs::path(cubins[0]).replace_extension(".json").string(),
         error.msg);
  }
}

std::vector<fs::path> triton_cubins(const fs::path& cache) try {
  std::vector<fs::path> cubins;
  const auto add_if_cubin = [&](const fs::path& path) {
    if (path.extension() == ".cubin") cubins.push_back(path);
  };
  for (const fs::directory_entry& entry : fs::directory_iterator(cache)) {
    add_if_cubin(entry);
    std::error_code broken_link;
    if (entry.is_directory(broken_link))
      std::ranges::for_each(fs::directory_iterator(entry), add_if_cubin);
  }
  std::ranges::sort(cubins);
  return cubins;
} catch (const fs::filesystem_error& error) {
  fail(ErrorCode::bad_file, "cannot read the folder {}: {}", cache.string(),
       error.code().message());
}

}  // namespace nereid::jit
