"""chats.parquet: each episode of the task `answer` as chat messages with their images, as TRL's SFTTrainer takes them.

Tool calls are written in the text, since that trainer tells a chat template of no tools, and many templates drop calls.
"""

import io
import json
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ave_env.observers import ObserverSpec
from ave_env.scenes import Scene, load_scene
from ave_env.sensor import cut_view
from ave_env.support import atomic, progress
from ave_env.tasks import in_whole_tokens
from ave_scenarios.evaluation.scores import Scored
from ave_scenarios.reporting import printable

FORMAT = 1
PART = pa.struct({"type": pa.string(), "text": pa.string()})
COLUMNS = {
    "messages": pa.list_(pa.struct({"role": pa.string(), "content": pa.list_(PART)})),
    "images": pa.list_(pa.struct({"bytes": pa.binary(), "path": pa.string()})),
    "model": pa.string(),
    "policy": pa.string(),
    "budget": pa.int64(),
    "scene": pa.string(),
    "demonstration": pa.bool_(),
    "looked": pa.bool_(),
    "outcome": pa.float32(),
}
METADATA = {
    "ave": json.dumps({"kind": "chats", "format": FORMAT}),
    # With this, Hugging Face's `datasets` decodes the images.
    "huggingface": json.dumps({"info": {"features": {"images": [{"_type": "Image"}]}}}),
}
SCHEMA = pa.schema(COLUMNS, METADATA)
ROWS_IN_A_GROUP = 32


def chat_batches(scores: Sequence[Scored]) -> Iterator[pa.RecordBatch]:
    """The views are cut again, a few at a time, so that a run needn't hold its pixels."""
    rows = []
    for run in progress([run for scored in scores for run in scored.each_run], "Writing chats", leave=False):
        setup = run.setup
        shared = {"model": setup.spec.name, "policy": run.entry.name, "budget": run.entry.budget}
        for index, places in groupby(range(run.count), run.outcomes["scene"].item):
            scene = load_scene(setup.source, index, setup.spec.scene_size, setup.fit, for_zooming=True)
            for place in places:
                chat = run.outcomes["chat"][place]
                row = {"messages": chat["messages"], "demonstration": chat["demonstration"]}
                row["images"] = [_image(setup.spec, scene, *view) for view in chat["views"]]
                row["scene"] = printable(setup.source.name(index))
                row["looked"] = bool(run.outcomes["looked"][place]) if run.outcomes["has_boxes"][place] else None
                row["outcome"] = float(run.outcomes["outcome"][place])
                rows.append(shared | row)
            if len(rows) >= ROWS_IN_A_GROUP:
                yield pa.RecordBatch.from_pylist(rows, SCHEMA)
                rows = []
    if rows:
        yield pa.RecordBatch.from_pylist(rows, SCHEMA)


def _image(spec: ObserverSpec, scene: Scene, height: int, width: int, *rectangle: float) -> dict[str, Any]:
    picture = cut_view(scene, np.array(rectangle), height, width)
    in_whole_tokens(picture, spec.patch_size).save(encoded := io.BytesIO(), "PNG", compress_level=3)
    return {"bytes": encoded.getvalue(), "path": None}


def chat_table(scores: Sequence[Scored]) -> pa.Table:
    return pa.Table.from_batches(chat_batches(scores), SCHEMA)


def write_chats(file: Path, scores: Sequence[Scored]) -> None:
    with atomic(file) as partial, pq.ParquetWriter(partial, SCHEMA) as writer:
        for batch in chat_batches(scores):
            writer.write_batch(batch)
