// The grammar of the `nereid` command.
#include <CLI/CLI.hpp>

#include "autotune/config.hpp"
#include "support/dtype.hpp"
#include "support/fail.hpp"
#include "support/text.hpp"
#include "tools/nereid/commands.hpp"
#include "tools/nereid/messages.hpp"
#include "tools/nereid/shape_flags.hpp"

namespace nereid::cli {

std::optional<Config> Options::parsed_config() const {
  if (config.empty()) return std::nullopt;
  Config parsed;
  for (const std::string& word : config) {
    const std::size_t equals = word.find('=');
    const auto value = parse_setting(trimmed(std::string_view(word).substr(equals + 1)));
    if (equals == std::string::npos || !value || !std::in_range<int>(*value)) {
      fail(ErrorCode::invalid_argument,
           "--config takes NAME=NUMBER, as in BLOCK_WIDTH=64, not '{}'", word);
    }
    autotune::set(parsed, std::string(trimmed(word.substr(0, equals))), static_cast<int>(*value));
  }
  return parsed;
}

namespace {

/// Leaves out each option's range, and what it needs or excludes. The errors tell of those.
class BriefHelp final : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    if (option->get_items_expected_max() == 0) return "";
    const std::string type = option->get_type_name();
    const std::string usual = option->get_default_str();
    return fmt::format(" {}{}", type.substr(0, type.find(':')),
                       usual.empty() ? "" : " [" + usual + "]");
  }
};

class Grammar {
 public:
  Grammar() {
    app_.formatter(std::make_shared<BriefHelp>());
    app_.set_version_flag("--version", std::string(version()));
    app_.require_subcommand(0, 1);  // With a minimum of 1, CLI11 would not name a misspelt one.
    app_.footer(
        "Example: nereid tune --model config.json\n"
        "         nereid cache list --kernel flash\n"
        "Exit status: 0 on success, 1 if a check fails, 2 on any other error.");

    auto& informer =
        command(app_, "info", "Show the GPU, the compiler and the cache, or a model's layers", info,
                "nereid info\n"
                "         nereid info --model config.json --tp 2");
    CLI::Option* model = add_model_file(informer);
    informer.callback([this, model] { chosen_ = *model ? info_model : info; });

    auto& compiler =
        command(app_, "compile", "Compile kernels into the cache; needs no GPU", compile,
                "nereid compile flash --arch sm_90a --head-dim 128 --dtype bf16\n"
                "         nereid compile --model config.json --tp 2 --arch sm_90a");
    add_shape_flags(compiler, options_.workloads.shape);
    add_config(compiler);
    add_model(compiler)->excludes("--config");
    compiler.add_option("--arch", options_.arch, "Such as sm_90a [the GPU's]");

    add_tuning(command(
        app_, "tune", "Find and record the fastest configs for this GPU", tune,
        "nereid tune --model config.json --tp 2 --budget 120\n"
        "         nereid tune flash --sequences 4x4096:4096\n"
        "         nereid tune --workloads mine.csv --shard 1/8\n"
        "         nereid tune --merge a/NVIDIA-H200.yaml b/NVIDIA-H200.yaml\n"
        "Exit status: 0 on success or when the budget ends, 2 on an error, 130 after Ctrl-C."));

    auto& timer = command(app_, "bench", "Check and time workloads", bench,
                          "nereid bench --only decode --csv results.csv");
    add_workloads(timer);
    add_config(timer);
    add_model(timer)->excludes("--workloads")->excludes("--config");
    timer.add_option("--csv", options_.csv, "Also write the results to this file");

    auto& verifier = command(app_, "verify", "Check the operations against float64", verify,
                             "NEREID_INTERPRET=1 nereid verify\n"
                             "         nereid verify --model config.json --tp 2");
    add_workloads(verifier);
    add_config(verifier);
    add_model(verifier)->excludes("--workloads")->excludes("--config");

    add_cache(*app_.add_subcommand("cache", "Inspect, trim and move the kernel cache"));
  }

  int run(int count, char** words) {
    try {
      app_.parse(count, words);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? 0 : exit_error;
    }
    if (chosen_ != nullptr) return chosen_(options_);
    fmt::print(stderr, "{}", app_.help());
    return exit_error;
  }

 private:
  using Command = int (*)(const Options&);

  CLI::App& command(CLI::App& parent, const std::string& name, const std::string& summary,
                    Command action, const std::string& example) {
    CLI::App& sub = *parent.add_subcommand(name, summary);
    sub.footer("Example: " + example);
    sub.add_flag("--json", options_.json, "Print JSON");
    sub.callback([this, action] { chosen_ = action; });
    return sub;
  }

  void add_config(CLI::App& sub) {
    sub.add_option("--config", options_.config,
                   "Settings to use, as in BLOCK_WIDTH=64,num_stages=3")
        ->delimiter(',')
        ->allow_extra_args(false);
  }

  void add_workloads(CLI::App& sub) {
    WorkloadChoice& choice = options_.workloads;
    CLI::Option* op = add_shape_flags(sub, choice.shape);
    sub.add_option("--sequences", choice.sequences,
                   "COUNTxQUERIES:KEYS words, as in '1x1:32768 7x1:4000'")
        ->needs(op);
    sub.add_option("--workloads", choice.file, "A CSV file of workloads")
        ->type_name("FILE")
        ->excludes(op)
        ->check(CLI::ExistingPath);
    sub.add_option("--only", choice.prefixes, "Keep the workloads whose names start so")
        ->delimiter(',')
        ->excludes(op);
  }

  CLI::Option* add_model_file(CLI::App& sub) {
    WorkloadChoice& choice = options_.workloads;
    CLI::Option* model =
        sub.add_option("--model", choice.model, "A Hugging Face config.json, or its folder")
            ->type_name("PATH")
            ->check(CLI::ExistingPath);
    sub.add_option("--tp", choice.tensor_parallel, "The GPUs that share the model's heads")
        ->needs(model)
        ->check(CLI::Range(1, 1 << 16));
    return model;
  }

  CLI::Option* add_model(CLI::App& sub) {
    WorkloadChoice& choice = options_.workloads;
    CLI::Option* op = sub.get_option("operation");
    CLI::Option* model = add_model_file(sub)->excludes(op);
    // A model's file does not say how an engine keeps its cache.
    for (const char* name : {"--page-size", "--kv-dtype"}) {
      sub.get_option(name)->remove_needs(op);
      sub.get_option(name)->check([op, model](const std::string&) -> std::string {
        return op->empty() && model->empty() ? "it needs an operation or --model" : "";
      });
    }
    sub.get_option("--kv-dtype")->each([&choice](const std::string& name) {
      choice.cache_dtype = parse_dtype(name);
    });
    return model;
  }

  void add_tuning(CLI::App& sub) {
    add_workloads(sub);
    add_model(sub)->excludes("--workloads");
    TuneOptions& tuning = options_.tuning;
    const CLI::Range seconds(0.001, 1e9);
    sub.add_option("--budget", tuning.budget_seconds, "Stop after this long")
        ->type_name("SECONDS")
        ->check(seconds);
    sub.add_option("--timeout", tuning.timeout_seconds, "Drop a candidate that takes longer")
        ->type_name("SECONDS")
        ->capture_default_str()
        ->check(seconds);
    sub.add_flag("--retune", tuning.retune, "Also tune workloads that have a record");
    sub.add_flag("--all", tuning.all_candidates, "List every candidate, not only the best");
    sub.add_option("--shard", tuning.shard, "Take every Nth workload, from the Ith")
        ->type_name("I/N");
    sub.add_option("--merge", tuning.merge, "Only add these record files to the cache's")
        ->type_name("FILE...")
        ->excludes("operation", "--workloads", "--model", "--only", "--shard", "--retune")
        ->check(CLI::ExistingFile);
  }

  void add_cache(CLI::App& cache) {
    CacheOptions& chosen = options_.cache;
    cache.require_subcommand(0, 1);
    cache.footer(
        "Example: nereid cache list --kernel flash\n"
        "         nereid cache prune --older-than 30d");
    const auto add_key = [&](CLI::App& sub) {
      sub.add_option("key", chosen.key, "A key, or its first digits")->required();
    };
    auto& list = command(cache, "list", "List the kernels, least recently used first", cache_list,
                         "nereid cache list --kernel flash --constant HEAD_DIM=128");
    add_cache_filter(list);
    CLI::Option* triton =
        list.add_option("--triton", chosen.triton, "List this cache of Triton's instead");
    for (const char* filter : {"--kernel", "--arch", "--constant", "--spills"}) {
      triton->excludes(filter);
    }
    list.callback([this, triton] { chosen_ = *triton ? cache_list_triton : cache_list; });
    add_key(command(cache, "show", "Describe one entry", cache_show, "nereid cache show 3fa9"));
    auto& dump = command(cache, "dump", "Write part of an entry to standard output", cache_dump,
                         "nereid cache dump 3fa9 --ptx");
    add_key(dump);
    auto& parts = *dump.add_option_group("part")->require_option(1);
    for (const std::string part : {"source", "ptx", "cubin", "sass"}) {
      parts.add_flag_callback("--" + part, [&chosen, part] { chosen.part = part; });
    }
    command(cache, "stats", "Show the cache's size and limit", cache_stats, "nereid cache stats");
    command(cache, "verify", "Check every entry and record file; exit with 1 on damage",
            cache_verify, "nereid cache verify");

    auto& prune = command(cache, "prune", "Remove the least recently used kernels", cache_prune,
                          "nereid cache prune --older-than 30d --max-size 500M");
    const auto set_age = [&](const std::string& text) {
      chosen.max_idle_seconds = parse_age(text);
    };
    prune
        .add_option_function<std::string>("--older-than", set_age,
                                          "Since the last use: s, m, h, d or w")
        ->type_name("AGE");
    const auto set_size = [&](const std::string& text) { chosen.max_bytes = parse_size(text); };
    prune
        .add_option_function<std::string>("--max-size", set_size,
                                          "Bytes, K, M or G [the cache's limit]")
        ->type_name("SIZE");
    command(cache, "clear", "Remove every kernel, and keep the tuning records", cache_clear,
            "nereid cache clear");

    auto& exporter = command(cache, "export", "Write kernels and tuning records to one file",
                             cache_export, "nereid cache export h200.bundle --arch sm_90a");
    exporter.add_option("file", chosen.bundle, "The bundle to write")->required();
    exporter.add_flag("--records-only", chosen.records_only, "Leave out the kernels");
    add_cache_filter(exporter);
    command(cache, "import", "Add a bundle's kernels and tuning records to the cache", cache_import,
            "NEREID_CACHE_DIR=/opt/nereid nereid cache import h200.bundle")
        .add_option("file", chosen.bundle, "The bundle to read")
        ->required();
  }

  void add_cache_filter(CLI::App& sub) {
    CacheFilter& filter = options_.cache.filter;
    sub.add_option("--kernel", filter.kernel, "Only kernels with this in their name");
    sub.add_option("--arch", filter.arch, "Only architectures that start so");
    sub.add_option("--constant", filter.constants, "Only these, as in HEAD_DIM=128,DTYPE=bf16")
        ->delimiter(',')
        ->allow_extra_args(false);
    sub.add_flag("--spills", filter.spills, "Only kernels that spill registers");
  }

  CLI::App app_{"GPU kernels for LLM inference", "nereid"};
  Options options_;
  Command chosen_ = nullptr;
};

}  // namespace
}  // namespace nereid::cli

int main(int count, char** words) {
  try {
    const int status = nereid::cli::Grammar().run(count, words);
    nereid::require(std::fflush(stdout) == 0 && std::ferror(stdout) == 0,
                    "cannot write the output");
    return status;
  } catch (const std::bad_alloc&) {
    std::fputs("nereid: there is not enough memory\n", stderr);
    return nereid::cli::exit_error;
  } catch (const std::exception& error) {
    nereid::cli::tell("nereid: {}", error.what());
    return nereid::cli::exit_error;
  }
}
