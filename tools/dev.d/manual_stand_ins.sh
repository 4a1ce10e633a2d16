# What the manual's shell samples run with, so that they need no GPU and change nothing outside
# their folder. What takes minutes is left to the other parts of `tools/dev test`.

export NEREID_CACHE_DIR=$PWD/cache

# It compiles with the stand-in for NVRTC, and sees no GPU. `tune` and `bench` must get as far as
# missing it.
nereid() {
  local errors
  if [[ $* == verify ]]; then set -- verify --only merge; fi
  {
    errors=$(CUDA_VISIBLE_DEVICES='' NEREID_NVRTC=$checkout/build/bin/fake-cuda/libcuda.so.1 \
      PATH=$PWD/bin:$PATH build/bin/nereid "$@" 2>&1 >&3) && return
  } 3>&1
  [[ $1 =~ ^(tune|bench)$ && $errors == *"set NEREID_INTERPRET=1"* ]] && return
  echo "$errors" | tee failed >&2 # `wait` would hide the status.
  return 1
}

tools/dev() {
  [[ $1 == test ]] || NEREID_CACHE_DIR=$PWD/demo-cache "$checkout/tools/dev" "$@"
}

cmake() {
  case $1 in
    --build) command cmake "$@" --target nereid_objects -- -n ;;
    --install) [[ -f $2/cmake_install.cmake ]] ;;
    *) command cmake "$@" ;;
  esac
}

pip() { [[ $* == "install git+URL" ]] || "$checkout/.tools/venv/bin/pip" "$@"; }

# Each package must be one of those that the build was just made with.
sudo() {
  [[ "$1 $2" == "apt-get install" ]]
  ! printf '%s\n' "${@:3}" | grep -vxFf <(tr ' ' '\n' <<<"$installed_packages")
}

python() { mkdir "$TRITON_CACHE_DIR"; }
less() { cat; }
taskset() { "${@:3}"; }
gdb() { command gdb -nx -batch -x gdb-commands "$@"; }
