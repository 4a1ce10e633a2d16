#pragma once

#include <map>
#include <string_view>

namespace nereid {

/// File contents by their path in the project.
using FileSet = std::map<std::string_view, std::string_view>;

/// The device sources and configs under kernel_templates/, which the build embeds.
[[nodiscard]] const FileSet& embedded_files();

}  // namespace nereid
