#include "tools/nereid/tune_job.hpp"

#include <nlohmann/json.hpp>

#include "autotune/config.hpp"

// NOLINTBEGIN(misc-use-internal-linkage): the library finds these by their arguments' namespaces.
namespace nereid {

void to_json(nlohmann::json& json, const Config& config) { json = autotune::settings_of(config); }

void from_json(const nlohmann::json& json, Config& config) {
  for (const auto& [name, value] : json.get<autotune::Settings>())
    autotune::set(config, name, value);
}

namespace autotune {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Candidate, config, microseconds, dropped)
}  // namespace autotune

namespace cli {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Job, status, key, candidates, best, reason)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Report, step, index, count, job, candidate, text)
// NOLINTEND(misc-use-internal-linkage)

std::string Report::to_line() const {
  return nlohmann::json(*this).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Report Report::from_line(const std::string& line) {
  return nlohmann::json::parse(line).get<Report>();
}

}  // namespace cli
}  // namespace nereid
