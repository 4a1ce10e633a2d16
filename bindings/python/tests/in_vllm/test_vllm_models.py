"""Real vLLM serves each kind of attention layer, or refuses it at start-up."""

import pytest
import tokenizers
import torch
import transformers
import vllm.config

import nereid
from engines import assert_generates_alike, engine, nereids_calls, random_tokens, saved
from models import small_model
from support import DEVICE, Q_HEADS, assert_near


@pytest.mark.parametrize(
    "model_type, settings",
    [
        # Two groups of pages, of which the window's frees some.
        pytest.param("gemma2", {"sliding_window": 20}, id="soft caps and windows"),
        pytest.param("bloom", {"num_key_value_heads": Q_HEADS}, id="ALiBi", marks=pytest.mark.slow),
    ],
)
def test_a_decoder_gives_transformers_tokens(model_type, settings, tmp_path):
    model = small_model(model_type, tie_word_embeddings=True, **settings)
    with engine(saved(model, tmp_path)) as llm:
        assert_generates_alike(llm, model, random_tokens(3, 150, 19))


@pytest.mark.slow
def test_layers_with_and_without_a_window_share_one_group_of_pages(tmp_path):
    model = small_model("gemma3_text", tie_word_embeddings=True)
    (prefix,) = random_tokens(100)
    options = {"disable_hybrid_kv_cache_manager": True, "block_size": 48}
    with engine(saved(model, tmp_path), **options) as llm, nereids_calls() as calls:
        assert_generates_alike(llm, model, [prefix + own for own in random_tokens(3, 5, 19, 2)])
    steps = [keywords for name, keywords in calls if name == "attention_step"]
    windows = {step["scoring"].window for step in steps if step["shared_prefixes"]}
    assert windows == ({(-1, -1)} if DEVICE == "cpu" else set())


@pytest.mark.slow
def test_whisper_attends_to_its_encoder(monkeypatch):
    name, rate = "openai/whisper-tiny", 16000
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    tone = (0.3 * torch.sin(0.1 * torch.arange(rate))).numpy()
    prompt = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
    options = {"max_model_len": 64, "max_num_batched_tokens": 1500, "max_num_seqs": 1}
    # vLLM pins the encoder's lengths, which takes a driver.
    zeros = torch.zeros
    monkeypatch.setattr(
        torch, "zeros", lambda *size, pin_memory=False, **rest: zeros(*size, **rest)
    )
    with engine(name, skip_tokenizer_init=False, **options) as llm:
        (result,) = llm.generate(
            {"prompt": prompt, "multi_modal_data": {"audio": (tone, rate)}},
            vllm.SamplingParams(temperature=0, max_tokens=4, ignore_eos=True, logprobs=0),
        )
    tokens, logprobs = result.outputs[0].token_ids, result.outputs[0].logprobs
    heard = transformers.AutoProcessor.from_pretrained(name)(tone, sampling_rate=rate)
    said = torch.tensor([[*result.prompt_token_ids, *tokens[:-1]]])
    with torch.no_grad():
        logits = model(torch.tensor(heard.input_features), decoder_input_ids=said).logits
    exact = logits[0, -len(tokens) :].log_softmax(-1).max(-1)
    assert list(tokens) == exact.indices.tolist()
    given = [step[token].logprob for step, token in zip(logprobs, tokens, strict=True)]
    torch.testing.assert_close(torch.tensor(given), exact.values, atol=1e-2, rtol=0)


@pytest.mark.parametrize("model_type", [pytest.param("bert", marks=pytest.mark.slow), "modernbert"])
def test_an_encoder_gives_transformers_states(model_type, tmp_path):
    model = small_model(model_type, transformers.AutoModel, num_key_value_heads=Q_HEADS)
    prompts = random_tokens(1, 40, 17)
    # Pooling needs a tokenizer, though no text is given.
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(100)}, "0"))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(tmp_path)
    options = {"runner": "pooling", "max_model_len": 64, "skip_tokenizer_init": False}
    options["pooler_config"] = vllm.config.PoolerConfig(task="token_embed", use_activation=False)
    with engine(saved(model, tmp_path), **options) as llm:
        inputs = [{"prompt_token_ids": prompt} for prompt in prompts]
        results = llm.encode(inputs, pooling_task="token_embed", use_tqdm=False)
    for prompt, result in zip(prompts, results, strict=True):
        with torch.no_grad():
            exact = model(torch.tensor([prompt], device=DEVICE)).last_hidden_state[0]
        assert_near(result.outputs.data.to(DEVICE), exact, 1e-3)


@pytest.mark.slow
def test_start_up_refuses_mla_by_name(tmp_path):
    sizes = {"vocab_size": 100, "hidden_size": 64, "num_hidden_layers": 1}
    config = transformers.DeepseekV3Config(architectures=["DeepseekV3ForCausalLM"], **sizes)
    with pytest.raises(ValueError, match="MLA not supported"), engine(saved(config, tmp_path)):
        pass


@pytest.mark.parametrize(
    "options, name",
    [
        ({"dtype": "float16", "kv_cache_dtype": "fp8_e5m2"}, "kv_cache_dtype not supported"),
        ({"dtype": "float16", "kv_cache_dtype": "bfloat16"}, "bfloat16.*float16"),
        ({"kv_cache_dtype": "fp8"}, "fp8 cache under torch.float32"),
        ({"block_size": 8}, "block_size not supported"),
        ({"hf_overrides": {"rswa_window": 8}}, "R-SWA"),
    ],
)
def test_start_up_refuses_by_name(options, name, tmp_path):
    folder = saved(small_model(), tmp_path)
    with pytest.raises((ValueError, nereid.Unsupported), match=name), engine(folder, **options):
        pass
