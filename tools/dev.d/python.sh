# Part of tools/dev: builds the Python wheel, and tests the package as its users install it.

python_environment=$PWD/.tools/python
python_test_packages=(torch==2.11.0 transformers==5.17.0 accelerate numpy matplotlib pytest mypy==2.5.0)
# The oldest pins the torch above, and so shares that environment's packages.
oldest_vllm=0.26.0
newest_vllm=0.36.0

# pip_into ENVIRONMENT ARGUMENT...
pip_into() {
  [[ -x $1/bin/pip ]] || python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check --no-compile "${@:2}"
}

# Leaves in dist/ one wheel, which carries the shared libraries that it needs.
wheel() {
  install_packages
  pip_into .tools/venv auditwheel==6.8.2 patchelf
  rm -rf build/wheel dist/nereid-*.whl
  say "building the wheel"
  .tools/venv/bin/pip wheel --quiet --disable-pip-version-check --no-deps --wheel-dir build/wheel .
  PATH=$PWD/.tools/venv/bin:$PATH quietly auditwheel repair --wheel-dir dist build/wheel/*.whl
  say "built" dist/nereid-*.whl
}

chart() {
  pip_into "$python_environment" matplotlib
  "$python_environment/bin/python" tools/chart.py
}

# The flags with which clang-tidy reads the module's sources, which only pip builds.
python_module_flags() {
  local python=.tools/venv/bin/python dlpack
  $python -c 'import nanobind' 2>/dev/null || pip_install nanobind==3.1.0
  dlpack=$($python -c 'import sysconfig; print(sysconfig.get_path("platlib"))')/tvm_ffi/include
  [[ -d $dlpack ]] || pip_install apache-tvm-ffi==0.1.16
  echo -x c++ -std=c++20 -I. -Iinclude -Wall -Wextra -Wno-pragma-once-outside-header \
    -isystem "$(cuda_root)/include" -isystem "$($python -m nanobind --include_dir)" \
    -isystem "$dlpack" \
    -isystem "$($python -c 'import sysconfig; print(sysconfig.get_path("include"))')"
}

# run_installed NAME PIP_ARGUMENT... installs into a clean environment, and runs the main job there.
run_installed() {
  local environment=$outside/$1 loaded
  say "installing the Python package: $1"
  pip_into "$environment" numpy "${@:2}"
  "$environment/bin/python" bindings/python/examples/layer.py
  loaded=$(NEREID_ALWAYS_COMPILE=1 LD_LIBRARY_PATH='' LD_DEBUG=libs "$environment/bin/nereid" \
    compile rope --arch sm_90a --head-dim 128 --dtype bf16 2>&1) ||
    die "the installed command failed:"$'\n'"$loaded"
  grep -q "calling init: $environment/.*/libnvrtc.so" <<<"$loaded" ||
    die "NVRTC did not come from NVIDIA's wheel"
}

# install_vllm RELEASE leaves out the large packages that only other backends and media need.
install_vllm() {
  local environment=$PWD/.tools/vllm-$1 packages='import site; print(site.getsitepackages()[0])'
  local unused='extra ==|^(apache-tvm|fastsafe|flashinfer|humming|instanttensor|numba|nvidia|nvtx'
  unused+='|PyNv|quack|tilelang|tokenspeed|torchaudio|torchcodec)'
  pip_into "$environment" --no-deps "vllm==$1"
  if [[ $1 == "$oldest_vllm" ]]; then
    "$python_environment/bin/python" -c "$packages" \
      >"$("$environment/bin/python" -c "$packages")/shared.pth"
  fi
  "$environment/bin/python" -c 'import importlib.metadata as m; print(*m.requires("vllm"), sep="\n")' |
    grep -vE "$unused" >"$environment/requirements.txt"
  # Triton's interpreter fails with a later NumPy.
  pip_into "$environment" --no-warn-conflicts -r "$environment/requirements.txt" 'numpy<2.3' pytest
}

# pytest_in_vllm RELEASE OPTION...
pytest_in_vllm() {
  say "testing the backend in vLLM $1"
  # Many processes import torch and vLLM, and only the first should compile them.
  pip_into ".tools/vllm-$1" --no-deps --force-reinstall dist/nereid-*.whl &&
    PYTHONDONTWRITEBYTECODE='' ".tools/vllm-$1/bin/python" -m pytest --quiet \
      bindings/python/tests/in_vllm "${@:2}"
}

test_vllm() {
  local release status=0
  wheel
  pip_into "$python_environment" "${python_test_packages[@]}"
  for release in "$oldest_vllm" "$newest_vllm"; do
    install_vllm "$release"
    pytest_in_vllm "$release" "$@" || status=1
  done
  return "$status"
}

test_python() {
  make_outside
  install_packages
  # torch is a long download, which the builds hide.
  {
    pip_into "$python_environment" "${python_test_packages[@]}"
    (($#)) || install_vllm "$oldest_vllm"
    (($#)) || install_tritons "${usual_tritons[@]}"
  } &
  local download=$!

  wheel
  run_installed wheel dist/nereid-*.whl
  ! ldd "$outside"/wheel/lib/*/site-packages/nereid/{_command,_core.*.so} | grep -E 'lib(fmt|yaml|boost|torch)' |
    grep -v nereid.libs || die "the wheel needs libraries that it does not carry"
  commit_working_tree "$outside/nereid.git"
  # The wheel has shown the optimised build.
  run_installed git "git+file://$outside/nereid.git" --config-settings=cmake.build-type=None

  wait "$download"
  pip_into "$python_environment" --no-deps --force-reinstall dist/nereid-*.whl
  local status=0
  "$python_environment/bin/mypy" --cache-dir build/mypy || status=1
  "$python_environment/bin/pytest" --quiet "$@" || status=1
  (($#)) || test_in_tritons "${usual_tritons[@]}" || status=1
  (($#)) || pytest_in_vllm "$oldest_vllm" -m 'not slow' || status=1
  return "$status"
}
