#include "jit/triton_cache.hpp"

#include <elf.h>

#include <algorithm>
#include <cstring>

#include "jit/cache_entry.hpp"
#include "support/fail.hpp"
#include "support/files.hpp"
#include "support/text.hpp"
#include "support/yaml.hpp"

namespace nereid::jit {
namespace fs = std::filesystem;
namespace {

constexpr std::string_view verified_version = "3.6.0";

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

YAML::Node scalar(const YAML::Node& parent, const char* name) {
  if (!parent || !parent.IsMap() || !parent[name] || !parent[name].IsScalar()) {
    throw YAML::Exception(YAML::Mark::null_mark(), fmt::format("'{}' is missing", name));
  }
  return parent[name];
}

int number(const YAML::Node& parent, const char* name, int least = 0, int most = INT32_MAX) {
  const std::string text = scalar(parent, name).Scalar();
  const auto value = parse_integer<int>(text);
  if (value && *value >= least && *value <= most) return *value;
  throw YAML::Exception(YAML::Mark::null_mark(),
                        fmt::format("'{}' is {}, not from {} to {}", name, text, least, most));
}

/// What follows `begin`, up to one of the letters of `ends`. It is empty if `begin` is not there.
std::string_view text_after(std::string_view text, std::string_view begin, std::string_view ends) {
  const std::size_t at = text.find(begin);
  if (at == std::string_view::npos) return {};
  text.remove_prefix(at + begin.size());
  return text.substr(0, text.find_first_of(ends));
}

/// From `%x: !tt.ptr<f32> {tt.divisibility = 16 : i32} loc(...)`.
KernelParameter parse_parameter(std::string_view text) {
  std::string type(text_after(text, ": ", " )"));
  if (type.starts_with("!tt.ptr<") && type.ends_with('>')) {
    std::string_view element = text_after(type, "<", ">");
    if (element == "i1") element = name_of(Dtype::boolean);
    if (element == "f8E4M3FN") element = name_of(Dtype::e4m3);
    type = fmt::format("*{}", element);
  }
  return {std::string(text_after(text, "%", ":")), type,
          parse_integer<int>(text_after(text, "tt.divisibility = ", " ")).value_or(1)};
}

/// The JSON has no signature, and the PTX has neither names nor what was assumed of the values.
Signature read_signature(const fs::path& cubin, const std::string& name) {
  const std::string ttir = read_beside(cubin, ".ttir", max_text_bytes);
  std::string_view list = text_after(ttir, fmt::format("tt.func public @{}(", name), "\r\n");
  if (!list.ends_with('{')) {
    fail(ErrorCode::bad_file, "the .ttir in {} does not declare {}", cubin.parent_path().string(),
         name);
  }
  std::vector<KernelParameter> parameters;
  while (list.starts_with('%')) {
    const std::size_t end = list.find(", %");
    parameters.push_back(parse_parameter(list.substr(0, end)));
    list = end == std::string_view::npos ? "" : list.substr(end + 2);
  }
  return {name, std::move(parameters)};
}

/// The driver takes a cubin with no length, and Triton keeps no checksum. The tables come last, so
/// a file that holds them has not been cut short.
std::string read_cubin(const fs::path& path) {
  std::string cubin = read_beside(path, ".cubin", CacheEntry::max_bytes);
  Elf64_Ehdr header{};
  std::memcpy(&header, cubin.data(), std::min(cubin.size(), sizeof header));
  const auto holds = [&](std::size_t offset, std::size_t count, std::size_t bytes_each) {
    return offset <= cubin.size() && count * bytes_each <= cubin.size() - offset;
  };
  if (!cubin.starts_with(ELFMAG) || cubin.size() < sizeof header ||
      !holds(header.e_shoff, header.e_shnum, header.e_shentsize) ||
      !holds(header.e_phoff, header.e_phnum, header.e_phentsize)) {
    fail(ErrorCode::bad_file, "{} is not a whole cubin", path.string());
  }
  return cubin;
}

TritonEntry read_entry(const fs::path& cubin) {
  const YAML::Node json = parse_yaml(read_beside(cubin, ".json", max_yaml_bytes));
  const std::string name = scalar(json, "name").Scalar();
  const auto version = json["triton_version"].as<std::string>("of an unknown version");
  require_supported(version == verified_version,
                    "{} was compiled by Triton {}, and only the calling convention of {} is "
                    "verified; compile it with that",
                    name, version, verified_version);
  require_supported(number(json, "profile_scratch_size") == 0,
                    "{} was instrumented by a profiler; compile it without", name);
  KernelSpec spec{.name = name,
                  .path = cubin,
                  .threads = 32 * number(json, "num_warps", 1, 32),
                  .shared_bytes = static_cast<std::size_t>(number(json, "shared")),
                  .starts_early = scalar(json, "launch_pdl").as<bool>(),
                  .cluster_blocks = number(json, "num_ctas", 1, 16),
                  .cooperative = scalar(json, "launch_cooperative_grid").as<bool>()};
  return {std::move(spec),
          read_signature(cubin, name),
          number(json["target"], "arch"),
          number(json, "num_stages"),
          static_cast<std::size_t>(number(json, "global_scratch_size")),
          static_cast<std::size_t>(number(json, "global_scratch_align", 1)),
          read_cubin(cubin)};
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
