# Part of tools/dev: tests TritonKernel against Triton's own releases.

# These differ in their calling conventions. The torch of the other tests brings a third, 3.6.
usual_tritons=(3.3.1 3.9.0)
all_tritons=(3.3.1 3.4.0 3.5.1 3.7.1 3.8.0 3.9.0)

# install_tritons RELEASE... A release takes up to 1 GB.
install_tritons() {
  local release
  for release; do
    [[ -d .tools/triton-$release ]] ||
      pip_into "$python_environment" --no-deps --target ".tools/triton-$release" "triton==$release"
  done
}

# pytest_in_triton RELEASE OPTION... For a release that has no folder, it takes torch's.
pytest_in_triton() {
  local folder=bindings/python/tests/in_triton
  PYTHONPATH=$PWD/.tools/triton-$1 "$python_environment/bin/pytest" --quiet --confcutdir "$folder" \
    "$folder" "${@:2}"
}

# test_in_tritons RELEASE... needs the package to be installed.
test_in_tritons() {
  local release status=0
  build nereid_fake_cuda
  for release in of-torch "$@"; do
    say "testing TritonKernel with Triton $release"
    FAKE_CAPABILITY=90 pytest_in_triton "$release" || status=1
    # With no TMA, a descriptor is passed in another way.
    FAKE_CAPABILITY=80 pytest_in_triton "$release" -k host_descriptors || status=1
    if [[ -e /dev/nvidiactl ]]; then pytest_in_triton "$release" -k on_gpu || status=1; fi
  done
  return "$status"
}

test_triton() {
  wheel
  pip_into "$python_environment" "${python_test_packages[@]}"
  pip_into "$python_environment" --no-deps --force-reinstall dist/nereid-*.whl
  install_tritons "${all_tritons[@]}"
  test_in_tritons "${all_tritons[@]}"
}
