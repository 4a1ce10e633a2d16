// The cache and the records, among processes that race, die and run out of room.
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <deque>

#include "autotune/records.hpp"
#include "jit/disk_cache.hpp"
#include "support/file_lock.hpp"
#include "tests/harness/add_operation.hpp"
#include "tests/harness/cache_support.hpp"
#include "tests/harness/child.hpp"

namespace nereid::test {
namespace {

namespace fs = std::filesystem;

struct Storage : Sandbox {
  Log log{options().log};
  jit::DiskCache disk{options(), log};
  jit::CacheEntry entry = made_up_entry("aa", 20'000);

  autotune::Records records() { return {cache_dir(), "GPU", log}; }
  void record(int number) { records().store("add", add_key(number), {add_config(1), 1}); }

  [[nodiscard]] std::ptrdiff_t files_in(const char* folder) const {
    return std::distance(fs::directory_iterator(cache_dir() / folder), {});
  }
};

/// Kills `work` as it enters or leaves a system call, after so many of those. False if it ends
/// first.
bool kill_after(int stops, const std::function<void()>& work) {
  Child child([&] {
    if (ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) != 0) return false;
    raise(SIGSTOP);
    work();
    return true;
  });
  int status = child.wait();
  for (int stop = 0; stop < stops && WIFSTOPPED(status); ++stop) {
    ptrace(PTRACE_SYSCALL, child.id(), nullptr, nullptr);
    status = child.wait();
  }
  REQUIRE((WIFSTOPPED(status) || status == 0));
  return status != 0;
}

TEST_SUITE_BEGIN("host");

TEST_CASE_FIXTURE(Storage, "storage: 16 racing processes lose no record, and see whole entries") {
  constexpr int each = 4;
  std::deque<Child> writers;
  for (int writer = 0; writer < 16; ++writer) {
    writers.emplace_back([&] {
      for (int turn = 1; turn <= each; ++turn) {
        disk.store(entry);
        record(writer * each + turn);
        if (!disk.read(entry.key)) return false;
      }
      return warnings.empty();
    });
  }
  for (Child& writer : writers) CHECK(writer.succeeds());
  CHECK(records().size() == 16 * each);
  CHECK(disk.keys() == std::vector{entry.key});
}

TEST_CASE_FIXTURE(Storage, "storage: 16 processes that evict each other's entries do not fail") {
  RuntimeOptions small = options();
  small.max_cache_bytes = 100'000;
  std::deque<Child> writers;
  for (int writer = 10; writer < 26; ++writer) {
    writers.emplace_back([&] {
      jit::DiskCache own(small, log);
      for (int turn = 10; turn < 30; ++turn) {
        own.store(made_up_entry(fmt::format("{}{}", writer, turn), 20'000));
      }
      return true;
    });
  }
  for (Child& writer : writers) CHECK(writer.succeeds());
  for (const std::string& key : disk.keys()) CHECK(disk.read(key));
  // Each may have added one while the last eviction counted.
  CHECK(disk.keys().size() <= 5 + 16);
}

TEST_CASE_FIXTURE(Storage, "storage: a kill at any system call of a write does no harm") {
  const auto write_both = [&] {
    disk.store(entry);
    record(2);
  };
  int stops = 0;
  for (bool killed = true; killed; ++stops) {
    CAPTURE(stops);
    fs::remove_all(cache_dir());
    record(1);
    killed = kill_after(stops, write_both);
    CHECK(disk.keys().empty() != disk.read(entry.key).has_value());
    CHECK(records().find("add", add_key(1)));

    write_both();
    CHECK(disk.read(entry.key));
    CHECK(records().size() == 2);
    CHECK(files_in("records") == 2);  // With the lock, and no draft.
  }
  CHECK(stops > 40);
  CHECK(warnings.empty());
}

TEST_CASE_FIXTURE(Storage, "storage: on a full disk, the old records stay, and the new in memory") {
  record(1);
  const auto before = read_file(records().path());
  Child writer([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    const rlimit room{100, 100};
    setrlimit(RLIMIT_FSIZE, &room);
    autotune::Records own = records();
    try {
      own.store("add", add_key(2), {add_config(1), 1});
    } catch (const Error& error) {
      return error.code() == ErrorCode::bad_file && own.find("add", add_key(2));
    }
    return false;
  });
  CHECK(writer.succeeds());
  CHECK(read_file(records().path()) == before);
  CHECK(files_in("records") == 2);
}

TEST_CASE_FIXTURE(Sandbox,
                  "storage: a lock does not live on in a child, or make one wait for good") {
  const fs::path file = path() / "lock";
  const auto take = [&] { const FileLock lock(file, {}); };
  std::optional<FileLock> held(file);
  const Child forked_meanwhile([] { return pause() == 0; });
  check_error(ErrorCode::bad_file, {"another process has held", file.string()}, take);
  held.reset();
  CHECK_NOTHROW(take());
}

TEST_CASE_FIXTURE(Storage, "storage: a pipe or a device in a file's place hangs nothing") {
  disk.store(entry);
  record(1);
  const fs::path records_file = records().path();
  for (const fs::path& file : {disk.path_of(entry.key), records_file}) {
    fs::remove(file);
    mkfifo(file.c_str(), 0600);
  }
  CHECK(!disk.read(entry.key));
  CHECK(records().size() == 0);

  fs::remove(records_file);
  fs::create_symlink("/dev/zero", records_file);
  CHECK(records().size() == 0);
  REQUIRE(warnings.size() == 1);
  check_words(warnings[0], {"GPU.yaml is larger than 4 MiB"});
}

TEST_CASE_FIXTURE(Storage, "storage: 10,000 entries are stored and found with no scan") {
  disk.store(entry);
  // A scan would remove this.
  const fs::path draft = write(disk.path_of(entry.key).concat(".draft-killed"), "");
  MadeUpCache::backdate(draft, std::chrono::hours(2));
  int found = 0;
  for (int number = 10'000; number < 20'000; ++number) {
    const jit::CacheEntry small = made_up_entry(std::to_string(number));
    disk.store(small);
    found += disk.read(small.key) ? 1 : 0;
  }
  CHECK(found == 10'000);
  CHECK(fs::exists(draft));
  CHECK(disk.prune({.bytes = 0}).entries == 10'001);
  CHECK(!fs::exists(draft));
}

TEST_SUITE_END();

}  // namespace
}  // namespace nereid::test
