"""Vision-language models on a padded batch with images, and encoders of images and speech."""

import pytest
import torch
import transformers

from models import assert_generates_alike, assert_outputs_alike, nereids_calls, prompts
from models.any_type import HIDDEN, ROTARY, SECTIONS, shrunk, tiny_config, tiny_model
from support import DEVICE, integers

START, IMAGE = 120, 121


def vision_language_model(model_type, text, vision, **settings):
    parts = shrunk(transformers.CONFIG_MAPPING[model_type]())
    config = tiny_config(
        model_type,
        text_config=parts["text_config"] | text,
        vision_config=parts["vision_config"] | vision,
        **settings,
    )
    return tiny_model(transformers.AutoModelForImageTextToText, config)


def prompts_with_images(*image_tokens):
    inputs = prompts("111111111111111", "000111111111111")
    for row, count in zip(inputs["input_ids"], image_tokens, strict=True):
        row[4], row[5 : 5 + count] = START, IMAGE
    return inputs, (inputs["input_ids"] == IMAGE).int()


@pytest.mark.parametrize(
    "model_type, vision",
    [
        ("qwen2_5_vl", {"window_size": 8, "fullatt_block_indexes": [1]}),
        ("qwen3_vl", {"deepstack_visual_indexes": [0]}),
    ],
)
def test_images_of_two_sizes_and_three_position_axes(model_type, vision):
    vision = vision | {"depth": 2, "patch_size": 2, "out_hidden_size": HIDDEN}
    text = {"rope_parameters": ROTARY | SECTIONS}
    tokens = {"vision_start_token_id": START, "image_token_id": IMAGE}
    model = vision_language_model(model_type, text, vision, **tokens)
    inputs, is_image = prompts_with_images(6, 2)
    inputs["mm_token_type_ids"] = is_image
    inputs["image_grid_thw"] = integers([[1, 6, 4], [1, 2, 4]], torch.int64)
    inputs["pixel_values"] = torch.randn(24 + 8, 3 * 2 * 2 * 2, device=DEVICE)
    with nereids_calls() as calls:
        assert_generates_alike(model, inputs, new_tokens=3)
    assert calls.count("flash_attention") > 3 * 2  # So the vision tower is served too.


def test_image_tokens_that_see_one_another_both_ways():
    settings = {"mm_tokens_per_image": 4, "image_token_index": IMAGE}
    model = vision_language_model("gemma3", {}, {"image_size": 8, "patch_size": 2}, **settings)
    inputs, is_image = prompts_with_images(4, 4)
    inputs |= {"token_type_ids": is_image, "pixel_values": torch.randn(2, 3, 8, 8, device=DEVICE)}
    assert_generates_alike(model, inputs, new_tokens=3)


@pytest.mark.parametrize("model_type", ["vit", "dinov2", "siglip_vision_model"])
def test_an_image_encoder(model_type):
    model = tiny_model(transformers.AutoModel, tiny_config(model_type, image_size=8, patch_size=2))
    with nereids_calls() as calls:
        assert_outputs_alike(model, pixel_values=torch.randn(2, 3, 8, 8, device=DEVICE))
    assert calls.count("flash_attention") == 2


def test_speech():
    model = tiny_model(transformers.AutoModel, tiny_config("whisper", max_source_positions=10))
    features = torch.randn(2, model.config.num_mel_bins, 20, device=DEVICE)
    tokens = prompts("111", "111")["input_ids"]
    with nereids_calls() as calls:
        assert_outputs_alike(model, input_features=features, decoder_input_ids=tokens)
    assert calls.count("flash_attention") == 2 * 3
