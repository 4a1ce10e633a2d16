# Part of tools/dev: clang-format and clang-tidy, and ruff for Python.

linter_version=22.1.8
ruff_version=0.17.8
linters=.tools/venv/bin

install_linters() {
  [[ $($linters/clang-tidy --version 2>/dev/null) == *"$linter_version"* &&
    $($linters/clang-format --version 2>/dev/null) == *"$linter_version"* &&
    $($linters/ruff --version 2>/dev/null) == *"$ruff_version"* ]] && return
  install_packages
  pip_install "clang-format==$linter_version" "clang-tidy==$linter_version" "ruff==$ruff_version"
}

# Sets `files` (C and C++) and `scripts` (Python) to the paths given, or else to all code.
choose_files() {
  local file all=()
  for file in "$@"; do
    file=$(cd "$caller_dir" && realpath -e --relative-to="$OLDPWD" "$file")
    [[ $file =~ \.(cpp|hpp|cuh|c|h|pyi?)$ ]] || die "$file is not C, C++ or Python"
    all+=("$file")
  done
  (($#)) || mapfile -t all < <(find . \( -path './build*' -o -path './.*' \) -prune -o \
    -type f -regextype egrep -regex '.*\.(cpp|hpp|cuh|c|h|pyi?)' -printf '%P\n' | sort)
  files=() scripts=()
  for file in "${all[@]}"; do
    if [[ $file == *.py || $file == *.pyi ]]; then scripts+=("$file"); else files+=("$file"); fi
  done
}

# Given no file, clang-format would read standard input, and ruff the whole tree.
run_clang_format() { ((${#files[@]} == 0)) || $linters/clang-format "$@" "${files[@]}"; }
run_ruff() {
  ((${#scripts[@]} == 0)) ||
    $linters/ruff "$@" --quiet --no-cache --config tools/dev.d/ruff.toml "${scripts[@]}"
}

format() {
  install_linters
  choose_files "$@"
  run_clang_format -i
  run_ruff format
}

is_device_code() { [[ $1 == *.cuh || $1 =~ ^(kernel_templates|tests/kernels)/.*\.h$ ]]; }
is_c_code() { [[ $1 == *.c || $1 == include/*.h ]]; }

# A template compiles only after its named constants. So that no second list of those is kept,
# they are taken from the sources that the JIT writes for `nereid verify`.
collect_kernel_sources() {
  local key
  local -x NEREID_CACHE_DIR=$PWD/build/lint/cache NEREID_INTERPRET=1
  build nereid_command >&2
  rm -rf build/lint
  mkdir -p build/lint
  build/bin/nereid verify >/dev/null || say "nereid verify fails, so constants may be missing"
  for key in $(build/bin/nereid cache list --json | grep -oP '"key": *"\K[^"]+'); do
    build/bin/nereid cache dump "$key" --source >"build/lint/$key.source"
    sed -n '/^#line 1 "constants"/,/^#line 1 "[^c]/{/^#line/!p}' "build/lint/$key.source" \
      >"build/lint/$key.constants"
  done
}

# For a template that `nereid verify` does not run, the names come from the "// Constants:"
# comments of its folder.
made_up_constants() {
  sed -n '\|^// Constants:|,\|^[^/]|{\|^//|p}' "${1%/*}"/*.cuh | tr -d '\n' | sed 's/([^)]*)//g' |
    grep -oE '\b[A-Z][A-Z0-9_]+\b' | sort -u |
    sed -E 's/.*DTYPE$/using & = nereid::hw::bf16;/; t; s/.*/constexpr int & = 1;/'
}

tidy_device_file() {
  local file=$1 source flags=(-std=c++20 -I. -Wall -Wextra -Wno-pragma-once-outside-header)
  if [[ $file == */hw/host/* ]]; then
    flags+=(-x c++)
  else
    flags+=(-x cuda --cuda-device-only --cuda-gpu-arch=sm_90a -nocudainc -nocudalib
      -Wno-unknown-cuda-version -include tools/dev.d/nvrtc_builtins.h)
  fi
  source=$(grep -lF "#line 1 \"$file\"" build/lint/*.source | head -n 1)
  local constants=${source%.source}.constants
  if [[ -z $source ]]; then
    constants=build/lint/${file//\//-}.constants
    made_up_constants "$file" >"$constants"
  fi
  if [[ $file != */hw/* ]]; then
    flags+=(-include kernel_templates/hw/types.h -include "$constants")
  fi
  # Each header is checked as a main file, in which most of what it defines is unused.
  flags+=(-Wno-unused-function -Wno-unused-const-variable)
  $linters/clang-tidy --quiet --config-file=tools/dev.d/device.clang-tidy "${@:2}" "$file" -- \
    "${flags[@]}"
}

# tidy_file FILE [OPTION...] prints the findings in one piece, as several run at once.
tidy_file() {
  local output status=0
  if is_device_code "$1"; then
    output=$(tidy_device_file "$@" 2>&1) || status=1
  elif [[ $1 == bindings/python/* ]]; then
    output=$($linters/clang-tidy --quiet "${@:2}" "$1" -- $module_flags 2>&1) || status=1
  elif is_c_code "$1"; then
    output=$($linters/clang-tidy --quiet --config-file=tools/dev.d/c.clang-tidy "$1" -- -x c \
      -std=c99 -Iinclude -Wall -Wextra -Wpedantic -Wno-pragma-once-outside-header 2>&1) || status=1
  else
    output=$($linters/clang-tidy --quiet -p build "${@:2}" "$1" 2>&1) || status=1
  fi
  if ((status != 0)); then echo "$output"; fi
  if is_device_code "$1" && [[ $output =~ undeclared\ identifier\ \'[A-Z_]+\' ]]; then
    echo "$1: for its constants, add a row that runs it to tools/nereid/verify.csv"
  fi
  return "$status"
}

lint() {
  install_linters
  choose_files "$@"
  local file status=0 units=() options=() has_device_code=false
  run_clang_format --dry-run --Werror || status=1
  run_ruff format --check || status=1
  run_ruff check || status=1

  for file in "${files[@]}"; do
    if is_device_code "$file"; then has_device_code=true; fi
    # NVRTC's names, in tools/dev.d/, are not ours to choose.
    if [[ $file == tools/dev.d/* ]]; then continue; fi
    # In a whole run, host headers are checked with the sources that include them.
    if (($#)) || [[ $file != *.hpp ]]; then units+=("$file"); fi
  done
  if (($#)); then options=('--header-filter=^$'); fi
  if $has_device_code; then collect_kernel_sources; else configure; fi

  module_flags=$(python_module_flags)
  export linters module_flags
  export -f made_up_constants tidy_file tidy_device_file is_device_code is_c_code
  printf '%s\n' "${units[@]}" |
    xargs -P "$(nproc)" -I {} bash -c 'tidy_file "$@"' _ {} "${options[@]}" || status=1
  ((status == 0)) || die "lint failed; 'tools/dev format' mends the formatting"
  say "lint passed on $((${#files[@]} + ${#scripts[@]})) files"
}
