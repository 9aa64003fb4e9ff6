"""A Transformers model as an observer, against Transformers' own way of running it."""

import json

import numpy as np
import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from answering import tiny_vlm, write_squares
from ave_env import AVEError
from ave_env.geometry import view_layout
from ave_env.observers import view_of
from ave_env.scenes import load_scene, open_scenes
from ave_env.tasks import Prompt, in_whole_tokens
from ave_scenarios import evaluate
from elastic_model.vlms import LocalVLM, load_vlm, local
from elastic_model.vlms.attention import ANY_QUESTION, FAINTEST

pytest.importorskip("transformers")
WRITTEN = 5


@pytest.fixture(autouse=True)
def short_replies(monkeypatch):
    monkeypatch.setattr(local, "BRIEF_REPLY", WRITTEN)


@pytest.fixture(scope="module", params=["idefics3", "qwen3_vl"])
def vlm(request):
    return LocalVLM(*tiny_vlm(request.param))


def encoded_views(vlm, *rectangles):
    noise = np.random.default_rng(0).integers(256, size=(1, 300, 400, 3), dtype=np.uint8)
    scene = load_scene(open_scenes(noise, unlabelled=True), 0, 400, "keep")
    views = [view_of(vlm.spec, scene, view_layout(each, 16, vlm.spec.squashes)) for each in rectangles]
    for view, code in zip(views, vlm.encode_views([view.picture() for view in views]), strict=True):
        view.code = code
    return views


def from_pixels(vlm, views, prompt):
    images = [in_whole_tokens(view.picture(), vlm.spec.patch_size) for view in views]
    content = [*({"type": "image"} for _ in images), {"type": "text", "text": prompt}]
    text = vlm.processor.apply_chat_template([{"role": "user", "content": content}], tokenize=False)
    options = {"do_image_splitting": False} if vlm.spec.squashes else {}
    return vlm.processor(text=[text], images=[images], return_tensors="pt", do_resize=False, **options)


def as_transformers_would(vlm, views, prompt):
    """Its reply from the pixels, the image tokens that it read, and the GFLOPs that torch counted."""
    inputs = from_pixels(vlm, views, prompt)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        output = vlm.model.generate(**inputs, max_new_tokens=WRITTEN, do_sample=False)
    reply = vlm.processor.decode(output[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
    return reply.strip(), int((inputs["input_ids"] == vlm.model.config.image_token_id).sum()), counter.get_total_flops()


def test_kept_features_in_a_batch_give_the_models_own_reply_tokens_and_cost(vlm):
    whole, wide, tall = encoded_views(vlm, (0, 0, 1, 0.75), (0.1, 0.2, 0.5, 0.13), (0.6, 0.1, 0.2, 0.5))
    episodes = [[whole, wide], [tall, whole], [whole], [whole, tall]]
    prompts = [Prompt.of(text) for text in ("What?", "What is it that is there?", "What?", "What?")]
    replies, gflops = vlm.believe(episodes, prompts)
    assert len({reply.text for reply in replies}) > 2
    for views, prompt, reply, cost in zip(episodes[:3], prompts, replies, gflops, strict=False):
        text, tokens, flops = as_transformers_would(vlm, views, prompt)
        assert (reply.text, sum(view.tokens for view in views)) == (text, tokens)
        assert cost + vlm.gflops([view.tokens for view in views]).sum() == pytest.approx(flops / 1e9, rel=0.02)


def test_attention_is_the_models_own_over_that_of_any_question_and_changes_no_reply(vlm):
    (wide,) = encoded_views(vlm, (0.1, 0.2, 0.8, 0.3))
    prompt = Prompt.of("What?", ["this", "that"])
    (before,), _ = vlm.believe([[wide]], [prompt])
    attention, gflops = vlm.attend(wide, prompt)
    assert vlm.believe([[wide]], [prompt])[0] == [before]
    assert vlm.model.get_decoder().config._attn_implementation == "eager"

    weights = []
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        for question in ("What?", ANY_QUESTION):
            inputs = from_pixels(vlm, [wide], Prompt.of(question))
            last_layer = vlm.model(**inputs, output_attentions=True, logits_to_keep=1).attentions[-1]
            weights.append(last_layer[0, :, -1].mean(0)[inputs["input_ids"][0] == vlm.model.config.image_token_id])
    assert attention.shape == ((4, 4) if vlm.spec.squashes else (2, 6))
    assert attention.ravel() == pytest.approx((weights[0] / weights[1].clip(FAINTEST)).numpy(), rel=0.01, abs=1e-6)
    assert gflops + 2 * vlm.gflops([wide.tokens])[0] == pytest.approx(counter.get_total_flops() / 1e9, rel=0.02)


def test_a_mark_for_an_image_in_a_question_is_no_image(vlm):
    views = encoded_views(vlm, (0, 0, 1, 0.75))
    replies, _ = vlm.believe([views, views, []], [Prompt.of(text) for text in ("<image>Why?", "Why?", "<image>")])
    assert replies[0].text == replies[1].text


def test_a_folder_plays_and_no_view_is_encoded_twice_nor_any_reply_unread(tmp_path, monkeypatch):
    for part in tiny_vlm("idefics3"):
        part.save_pretrained(tmp_path / "model")
    vlm = load_vlm(tmp_path / "model")
    assert (vlm.spec.patch_size, vlm.spec.glimpse_grid, vlm.spec.squashes) == (16, 4, True)
    passes = []
    replies = []
    vlm.model.get_encoder("image").register_forward_hook(lambda *_: passes.append(1))
    generate = vlm._generate
    monkeypatch.setattr(vlm, "_generate", lambda chats: replies.extend(chats) or generate(chats))
    data = write_squares(tmp_path / "data", 2)
    policies = "seek:by=attention,central,box-oracle,blind"
    results = evaluate(data, model=vlm, policies=policies, budgets=48, trajectories=True)
    assert [row["tokens"] for row in results.rows] == [48, 48, 32, 0]
    assert (len(passes), len(replies)) == (2 * (1 + 2 + 2 + 1), 2 * 4)


def test_a_model_with_code_of_its_own_is_refused_and_never_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = dict.fromkeys(("AutoConfig", "AutoProcessor", "AutoModelForImageTextToText"), "own.Own")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": classes}))
    with pytest.raises(AVEError, match="Transformers itself implements"):
        load_vlm(tmp_path)
    assert not (tmp_path / "ran").exists()
