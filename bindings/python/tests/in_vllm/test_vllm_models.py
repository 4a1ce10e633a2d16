"""Real vLLM serves each kind of attention layer, or refuses it at start-up."""

import pytest
import tokenizers
import torch
import transformers
import vllm.config

import nereid
from engines import assert_generates_alike, engine, random_tokens, saved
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
