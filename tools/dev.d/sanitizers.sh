# Part of tools/dev: fuzzing, and ThreadSanitizer. Each has a build folder of its own.

# build_sanitized FOLDER TARGET [CMAKE_OPTION...]
build_sanitized() {
  install_packages
  local root
  root=$(cuda_root)
  cmake -S . -B "$1" -G Ninja --log-level=WARNING "-DNEREID_CUDA_ROOT=$root" \
    "-DCMAKE_CXX_FLAGS_RELEASE=-O1 -g1" "${@:3}" >/dev/null
  cmake --build "$1" --parallel "$(nproc)" --target "$2"
}

# run_harness NAME SECONDS
run_harness() {
  # That check sweeps its stacks at each exception, and most inputs end in one.
  ASAN_OPTIONS=detect_stack_use_after_return=0 \
    TMPDIR=/dev/shm LD_LIBRARY_PATH=$PWD/build-fuzz/bin/fake-cuda \
    "build-fuzz/bin/nereid_fuzz_$1" "-max_total_time=$2" -timeout=60 \
    -entropic_scale_per_exec_time=1 "-artifact_prefix=build-fuzz/$1-" \
    "build-fuzz/corpus/$1" "tests/fuzz/seeds/$1"
}

# fuzz SECONDS [HARNESS...]. Corpora and findings stay in build-fuzz/.
fuzz() {
  [[ ${1:-} =~ ^[1-9][0-9]*$ ]] || die "usage: tools/dev fuzz SECONDS [HARNESS...]"
  local name names=("${@:2}") left spent TIMEFORMAT='%0U + %0S'
  ((${#names[@]})) || mapfile -t names < <(ls tests/fuzz/seeds)
  packages+=(clang-19 libclang-rt-19-dev llvm-19)
  for name in "${names[@]}"; do
    [[ -d tests/fuzz/seeds/$name ]] || die "$name is none of:" $(ls tests/fuzz/seeds)
    build_sanitized build-fuzz "nereid_fuzz_$name" -DNEREID_FUZZ=ON -DCMAKE_CXX_COMPILER=clang++-19
    mkdir -p "build-fuzz/corpus/$name"
    # libFuzzer goes by the clock, so on a busy machine it runs again for what it did not get.
    for ((left = $1; left > 0; left -= spent + 1)); do
      { spent=$({ time run_harness "$name" "$left" >&3 2>&3; } 2>&1); } 3>&2
    done
  done
}

races() {
  local scenario
  build_sanitized build-races nereid_server -DCMAKE_CXX_FLAGS=-fsanitize=thread
  local -x LD_LIBRARY_PATH=$PWD/build-races/bin/fake-cuda NEREID_NVRTC=libcuda.so.1 \
    NEREID_CACHE_DIR=$PWD/build-races/cache NEREID_INTERPRET=0
  for scenario in threads slow-compile; do
    rm -rf "$NEREID_CACHE_DIR"
    build-races/bin/nereid_server "$scenario"
  done
  say "ThreadSanitizer found nothing"
}
