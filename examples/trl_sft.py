"""Teach SmolVLM to call the zoom tool, from demonstrations. It needs `pip install trl`.

ave compare --data QUESTIONS --split train --policies box-oracle --trajectories --out runs/demonstrations
python trl_sft.py runs/demonstrations/chats.parquet runs/zoomer [STEPS]
ave compare --data QUESTIONS --model runs/zoomer --policies self,withheld:self,grid
"""

import sys

import torch
from datasets import load_dataset
from transformers import AutoProcessor
from trl import SFTConfig, SFTTrainer

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"

chats, out = sys.argv[1:3]
steps = int(sys.argv[3]) if len(sys.argv) > 3 else 200

data = load_dataset("parquet", data_files=chats, split="train")
# A demonstration that missed its box would teach the model to make the answer up.
data = data.filter(lambda looked: looked is not False, input_columns="looked")

trainer = SFTTrainer(
    MODEL,
    SFTConfig(
        out,
        max_steps=steps,
        per_device_train_batch_size=1,
        max_length=None,  # Cutting a chat short could cut through an image's tokens.
        bf16=torch.cuda.is_available(),
        logging_steps=1,
        save_strategy="no",
    ),
    train_dataset=data,
    processing_class=AutoProcessor.from_pretrained(MODEL, do_image_splitting=False),  # One view is 64 tokens.
)
trainer.model.get_encoder("image").requires_grad_(False)
trainer.train()
trainer.save_model(out)
