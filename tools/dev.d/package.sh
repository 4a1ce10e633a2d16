# Part of tools/dev: uses Nereid from outside the checkout, in each way that an embedder can.

# Prints a command's output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || die "$* failed:"$'\n'"$output"
}

# refused WORDS COMMAND...: the command must fail, and say these words.
refused() {
  local output
  ! output=$("${@:2}" 2>&1) || die "${*:2} should have failed"
  [[ $output == *"$1"* ]] || die "${*:2} does not say '$1':"$'\n'"$output"
}

# Sets `outside` to a folder that goes at exit, and puts the cache there.
make_outside() {
  outside=$(mktemp -d)
  trap 'rm -rf "$outside"' EXIT
  export NEREID_CACHE_DIR=$outside/cache
}

need_cargo() { command -v cargo >/dev/null || packages+=(cargo); }

# Makes a repository of the working tree, so that changes need no commit to be tested.
commit_working_tree() {
  local git=(git "--git-dir=$1" --work-tree=. -c user.name=dev -c user.email=dev)
  git init --quiet --bare --initial-branch=main "$1"
  "${git[@]}" add --all -- ':!.*'
  "${git[@]}" commit --quiet --no-gpg-sign --no-verify --message=snapshot
}

# install_and_move BUILD PREFIX
install_and_move() {
  quietly cmake --install "$1" --strip --prefix "$2.before"
  mv "$2.before" "$2"
}

# embed NAME [CMAKE_OPTION...] builds the embedder's project, and runs its programs.
embed() {
  local folder=$outside/$1 program
  say "embedding: $1"
  quietly cmake -S "$outside/embedder" -B "$folder" -G Ninja -DCMAKE_BUILD_TYPE=Release "${@:2}"
  quietly cmake --build "$folder" --parallel "$(nproc)"
  "$folder/c_example"
  [[ $* != *ONLY_C* ]] || return 0
  # The tests hold these programs' answers against references.
  for program in layer:example continuous_batching:continuous_batching own_kernel:own_kernel; do
    "$folder/${program%:*}" >"$outside/output"
    "build/bin/nereid_${program#*:}" | diff - "$outside/output"
  done
}

# link_by_pkg_config PREFIX builds and runs the C example and the Rust one.
link_by_pkg_config() {
  local -x PKG_CONFIG_PATH=$1/lib/pkgconfig
  say "embedding: ${1##*/}, by pkg-config"
  cc -std=c99 -Wall -Wextra -Wpedantic -Werror "$outside/embedder/examples/c/main.c" \
    $(pkg-config --cflags --libs nereid) -lm -o "$outside/c_example"
  LD_LIBRARY_PATH=$1/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$outside/c_example"
  RUSTFLAGS=-Dwarnings cargo run --quiet --offline \
    --manifest-path "$outside/embedder/examples/rust/Cargo.toml"
}

# check_rust_layout PREFIX: each struct of the Rust example has the size of the header's, and each
# field of the header's has its offset and size there. Two programs print them, one for each side.
check_rust_layout() {
  local ffi=$outside/embedder/examples/rust/src/ffi.rs structs name c_name field c='' rust=''
  structs=$(grep -oP '^c_struct!\((sized )?\K\w+' "$ffi")
  for name in $structs; do
    c_name=nereid$(sed -E 's/[A-Z]/_\l&/g' <<<"$name")
    c+="STRUCT($name, $c_name);"
    rust+="println!(\"$name {}\", size_of::<ffi::$name>());"
    for field in $(sed -n "/^typedef struct $c_name {/,/^}/{/^}/d; s|//.*||; p}" \
      "$1/include/nereid/nereid.h" | grep -oP '\w+(?=(\[\w+\])?;)'); do
      c+="FIELD($name, $c_name, $field);"
      rust+="field!($name, $field);"
    done
  done
  cc -I "$1/include" -x c -o "$outside/c_layout" - <<EOF
#include <nereid/nereid.h>
#include <stdio.h>
#define STRUCT(name, type) printf(#name " %zu\n", sizeof(type))
#define FIELD(name, type, field) \
  printf(#name "." #field " %zu %zu\n", offsetof(type, field), sizeof(((type*)0)->field))
int main(void) { $c }
EOF
  rustc --edition 2021 -A dead_code -o "$outside/rust_layout" - <<EOF
#[path = "$ffi"]
mod ffi;
use std::mem::{size_of, size_of_val};
macro_rules! field {
    (\$name:ident, \$field:ident) => {
        let all = ffi::\$name::default();
        let offset = &all.\$field as *const _ as usize - &all as *const _ as usize;
        let size = size_of_val(&all.\$field);
        println!("{}.{} {offset} {size}", stringify!(\$name), stringify!(\$field));
    };
}
fn main() { $rust }
EOF
  "$outside/c_layout" >"$outside/output"
  "$outside/rust_layout" | diff "$outside/output" - || die "ffi.rs (>) differs from nereid.h (<)"
}

check_headers() {
  local header
  for header in "$1"/include/nereid/*; do
    c++ -std=c++20 -x c++ -fsyntax-only -MD -MF "$outside/includes" -I "$1/include" - \
      <<<"#include <nereid/${header##*/}>"
    ! grep -E '/(fmt|yaml-cpp|boost|nvtx3)/|/(cuda|nvrtc|xxhash)[a-z_]*\.h' "$outside/includes" ||
      die "${header##*/} includes a dependency's header"
  done
}

# Each exported function, with every class that it is in, must be named in a public header.
check_shared_library() {
  local library=$1/lib/libnereid.so names bytes
  names=$(nm -DC --defined-only --format=just-symbols "$library" |
    sed -E 's/^(typeinfo( name)?|vtable) for //; s/[[(].*//' | sort -u)
  ! grep -vE '^nereid(_|::)' <<<"$names" || die "the library exports foreign symbols"
  ! grep -E '::(State|jit|autotune|kernel|hw|c)::' <<<"$names" || die "the library exports internals"
  ! grep -oE '\w+' <<<"$names" | grep -vxFf <(grep -ohE '\w+' "$1"/include/nereid/*) ||
    die "the library exports names that no header has"
  diff <(grep '^nereid_' <<<"$names") <(grep -ohP '\bnereid_\w+(?=\()' "$1"/include/nereid/*.h | sort -u)
  bytes=$(stat -Lc %s "$library")
  ((bytes < 10000000)) || die "the stripped library has $bytes bytes"
  say "the stripped library has $bytes bytes, and exports $(wc -l <<<"$names") names"
}

check_messages() {
  local configure=(cmake -S "$outside/embedder" -G Ninja "$@")
  quietly "${configure[@]}" -B "$outside/core" \
    -DCMAKE_DISABLE_FIND_PACKAGE_{Boost,CLI11,nlohmann_json,doctest,rapidcheck}=ON
  refused "apt-get install libfmt-dev libyaml-cpp-dev" "${configure[@]}" -B "$outside/bare" \
    -DCMAKE_DISABLE_FIND_PACKAGE_{fmt,yaml-cpp}=ON
  refused "Add CXX" "${configure[@]}" -B "$outside/only-c" -DONLY_C=ON
  refused "pip install" "${configure[@]}" -B "$outside/core" "-DNEREID_CUDA_ROOT=$outside"
}

package() {
  need_cargo
  build nereid_command nereid_example nereid_continuous_batching nereid_own_kernel
  make_outside
  if [[ $(build/bin/nereid info) == *device_problem* ]]; then export NEREID_INTERPRET=1; fi
  cp -r tests/package "$outside/embedder"
  cp -r examples "$outside/embedder"

  install_and_move build "$outside/static"
  quietly "$outside/static/bin/nereid" info
  check_headers "$outside/static"
  check_rust_layout "$outside/static"
  embed installed-static "-DCMAKE_PREFIX_PATH=$outside/static"
  embed installed-static-from-c "-DCMAKE_PREFIX_PATH=$outside/static" -DONLY_C=ON
  link_by_pkg_config "$outside/static"

  commit_working_tree "$outside/nereid.git"
  local fetched=("-DNEREID_URL=file://$outside/nereid.git" "-DNEREID_CUDA_ROOT=$(cuda_root)")
  check_messages "${fetched[@]}"
  embed fetched-shared "${fetched[@]}" -DBUILD_SHARED_LIBS=ON -DNEREID_WITH_INTERPRETER=ON \
    -DNEREID_INSTALL=ON -DCMAKE_INSTALL_LIBDIR=lib

  install_and_move "$outside/fetched-shared" "$outside/shared"
  rm -r "$outside/fetched-shared"
  check_shared_library "$outside/shared"
  embed installed-shared-from-c "-DCMAKE_PREFIX_PATH=$outside/shared" -DONLY_C=ON
  link_by_pkg_config "$outside/shared"
  say "the package works in every way"
}
