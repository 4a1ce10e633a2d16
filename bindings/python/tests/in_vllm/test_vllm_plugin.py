"""Installing Nereid changes nothing for those who do not select it."""

import subprocess
import sys

from vllm.v1.attention.backends.registry import AttentionBackendEnum, register_backend

import nereid.vllm


def test_the_plugin_only_registers_names():
    script = """if True:
        import sys, torch, vllm.plugins
        from vllm.v1.attention.backends.registry import AttentionBackendEnum as Backends

        vllm.plugins.load_general_plugins()
        assert [each for each in Backends if each.is_overridden()] == [Backends.CUSTOM]
        assert Backends.CUSTOM.get_path().startswith("nereid.vllm.")
        imported = [name for name in sys.modules if name.startswith(("nereid.vllm.", "nereid.gp"))]
        assert imported == ["nereid.vllm._gptq_config"]
        assert not torch.cuda.is_initialized()
    """
    subprocess.run([sys.executable, "-c", script], check=True)


def test_another_custom_backend_stays():
    register_backend(AttentionBackendEnum.CUSTOM, "another.Backend")
    try:
        nereid.vllm.register()
        assert AttentionBackendEnum.CUSTOM.get_path() == "another.Backend"
    finally:
        AttentionBackendEnum.CUSTOM.clear_override()
        nereid.vllm.register()


def test_a_vllm_with_no_registry_still_starts(monkeypatch):
    AttentionBackendEnum.CUSTOM.clear_override()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "vllm.v1.attention.backends.registry", None)
        nereid.vllm.register()
    assert not AttentionBackendEnum.CUSTOM.is_overridden()
    nereid.vllm.register()
