"""Reward SmolVLM for right answers and few zooms, with GRPO. It needs `pip install trl`.

python trl_grpo.py QUESTIONS runs/rewarded [STEPS] [MODEL]

Start from the MODEL that trl_sft.py made: one that never calls the tool gives GRPO nothing to reward.
"""

import sys
from unittest.mock import patch

import torch
from datasets import Dataset
from transformers import AutoProcessor
from trl import GRPOConfig, GRPOTrainer

from ave_agents.trl import ZoomTraining

# SmolVLM's own template drops tools and their calls. A model that has them, such as Qwen3-VL, needs neither of these.
CHAT_TEMPLATE = """<|im_start|>{% for message in messages %}
{{- 'User: <tool_response>\\n' if message.role == 'tool' else message.role | capitalize ~ ': ' }}
{%- for part in message.content %}{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}
{%- if loop.first and tools %}
{{- '\\n\\n# Tools\\n\\n<tools>\\n' ~ tools | map('tojson') | join('\\n') ~ '\\n</tools>\\n\\n' }}
{{- 'To call a tool, write:\\n' }}
{{- '<tool_call>\\n{"name": <function-name>, "arguments": <args-json-object>}\\n</tool_call>' }}
{%- endif %}
{%- for call in message.tool_calls or [] %}
{{- '<tool_call>\\n' ~ call.function | tojson ~ '\\n</tool_call>' }}{% endfor %}
{{- '\\n</tool_response>\\n' if message.role == 'tool' }}{{ '<end_of_utterance>\\n' }}
{%- endfor %}{{ 'Assistant:' if add_generation_prompt }}"""
RESPONSE_TEMPLATE = {
    "defaults": {"role": "assistant"},
    "start_anchor": "Assistant:",
    "fields": {
        "tool_calls": {
            "open": "<tool_call>",
            "close": "</tool_call>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        },
        "content": {"close": "<end_of_utterance>", "content": "text"},
    },
}

data, out = sys.argv[1:3]
steps = int(sys.argv[3]) if len(sys.argv) > 3 else 200
model = sys.argv[4] if len(sys.argv) > 4 else "HuggingFaceTB/SmolVLM-256M-Instruct"

processor = AutoProcessor.from_pretrained(model, do_image_splitting=False, padding_side="left")
processor.chat_template = CHAT_TEMPLATE
processor.tokenizer.response_template = RESPONSE_TEMPLATE

# SmolVLM takes every view as 8×8 tokens of 64 pixels. This budget pays for the whole picture and one zoom.
zooming = ZoomTraining(data, patch_size=64, glimpse_grid=8, squashes=True, budget=128, token_price=0.001)

trainer = GRPOTrainer(
    model,
    reward_funcs=zooming.reward,
    args=GRPOConfig(
        out,
        max_steps=steps,
        per_device_train_batch_size=2,
        num_generations=2,
        max_completion_length=256,  # A crop's tokens count too.
        max_tool_calling_iterations=2,
        bf16=torch.cuda.is_available(),
        logging_steps=1,
        save_strategy="no",
    ),
    train_dataset=Dataset.from_list(zooming.rows()),
    processing_class=processor,
    environment_factory=zooming.environment,
)
trainer.model.get_encoder("image").requires_grad_(False)

# Once a tool has returned an image, TRL 1.20 builds inputs as for Qwen or Gemma. These two mend that for SmolVLM.
generate = trainer.model.generate
preprocess = processor.image_processor.preprocess


def without_token_types(token_type_ids=None, **inputs):
    return generate(**inputs)


def a_row_for_each_image(images, **options):
    if isinstance(images[0], list):
        return preprocess(images, **options)
    inputs = preprocess([[image] for image in images], **options)
    del inputs["pixel_attention_mask"]  # No view is padded.
    return inputs


with (
    patch.object(trainer.model, "generate", without_token_types),
    patch.object(processor.image_processor, "preprocess", a_row_for_each_image),
):
    trainer.train()
trainer.save_model(out)
