# Part of tools/dev: tries the manual's shell, CMake, YAML and CSV samples.

# samples LANGUAGE writes each one to a file named by its page and line, and prints the paths.
samples() {
  awk -v fence="\`\`\`$1" -v folder="$outside/samples" '
    /^```/ { file = "" }
    file { print > file }
    $0 == fence { page = FILENAME; sub(/.*\//, "", page); print file = folder "/" page "-" FNR + 1 }
  ' README.md docs/*.md
}

# Makes the folder that each sample starts in: the sources, and the files that samples name. The
# manual's own records and workloads are among them, and so go through the command's readers.
furnish() (
  local sample kernel
  mapfile -t records < <(samples yaml)
  mapfile -t workloads < <(samples csv)
  git clone --quiet "$outside/nereid.git" "$1"
  cd "$1"
  mkdir -p bin build/bin Llama-3.1-8B from-other-machines
  cp "$checkout/build/bin/nereid" build/bin
  ln -s /bin/echo bin/nvdisasm
  echo '{"hidden_size": 4096, "num_attention_heads": 32, "num_key_value_heads": 8}' |
    tee config.json >Llama-3.1-8B/config.json
  for sample in "${records[@]}"; do cp "$sample" "from-other-machines/${sample##*/}.yaml"; done

  source "$checkout/tools/dev.d/manual_stand_ins.sh"
  for sample in "${workloads[@]}"; do nereid tune --workloads "$sample"; done
  cp "$sample" mine.csv
  nereid compile flash --arch sm_90a
  nereid cache export tuned.bundle
  nereid cache export model.bundle
  kernel=$(ls cache/kernels | head -n 1)
  echo "${kernel:0:8}" >key
)

# run_sample FILE. In a console sample, the lines with no prompt must be among what it prints.
run_sample() (
  cp -r "$outside/start" "$1.d"
  cd "$1.d"
  sed -i -E "s#(~|/opt)/#$PWD/#g; s/\b3fa9\b/$(<key)/" "$1"
  touch expected
  if [[ $(<"$1") == '$ '* ]]; then
    sed -n 's/^(gdb) //p' "$1" >gdb-commands
    sed -E '/^(\$|\(gdb\)) /d' "$1" >expected
    sed -i -n 's/^\$ //p' "$1"
  fi
  bash -euo pipefail -c 'source "$1"; source "$2"' _ "$checkout/tools/dev.d/manual_stand_ins.sh" \
    "$1" >printed 2>&1 && [[ ! -e failed ]] || die "${1##*/} fails:"$'\n'"$(<printed)"
  ! grep -vxFf printed expected || die "${1##*/} prints instead:"$'\n'"$(<printed)"
)

configure_sample() {
  mkdir "$1.d"
  {
    echo 'cmake_minimum_required(VERSION 3.22)'
    echo 'project(engine C CXX)'
    echo "add_executable(engine \"$checkout/examples/c/main.c\")"
    sed "s#<url>#file://$outside/nereid.git#; s/<commit>/main/" "$1"
  } >"$1.d/CMakeLists.txt"
  quietly cmake -S "$1.d" -B "$1.d/build" -G Ninja "-DCMAKE_PREFIX_PATH=$outside/installed" \
    "-DNEREID_CUDA_ROOT=$(cuda_root)"
}

manual() {
  local sample count=0
  need_cargo
  packages+=(gdb)
  build nereid_command nereid_fake_cuda
  pip_install pip
  make_outside
  export checkout=$PWD installed_packages=${packages[*]}
  mkdir "$outside/samples"
  commit_working_tree "$outside/nereid.git"
  cmake --install build --prefix "$outside/installed" >/dev/null
  furnish "$outside/start" >/dev/null
  for sample in $(samples sh) $(samples console); do
    run_sample "$sample"
    ((++count))
  done
  for sample in $(samples cmake); do
    configure_sample "$sample"
    ((++count))
  done
  say "the manual's $count shell and CMake samples work"
}
