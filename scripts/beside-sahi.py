"""Score and time `ave_scenarios.find` beside the `sahi` package, with one detector on the same pictures.

pip install sahi
python scripts/beside-sahi.py path/to/signs --tile 320 --limit 6

Each way is timed from a picture's file to its boxes, and the ways take turns on each picture. Both keep boxes down to
a confidence of 0.01, as AP needs, and SAHI then merges by non-maximum suppression.
"""

import argparse
import time
from typing import Any

import numpy as np
from sahi.models.base import DetectionModel
from sahi.predict import get_sliced_prediction
from sahi.prediction import ObjectPrediction

import ave_scenarios
from ave_env import open_scenes
from ave_env.episodes import Setup
from ave_env.observers import object_array
from ave_env.scenes import load_scene, sample
from ave_env.sensor import scene_size
from ave_env.support import progress
from ave_env.tasks import outcomes_of
from elastic_model.detectors import load_detector


class ForSahi(DetectionModel):
    """One of our detectors, as SAHI calls a model. `model` is the detector, once it knows what to look for."""

    def set_model(self, model: Any, **_: Any) -> None:
        self.model = model

    def perform_inference(self, image: np.ndarray) -> None:
        (rows,) = self.model.encode_views([image])
        self._original_predictions = rows * [*image.shape[1::-1], *image.shape[1::-1], 1, 1]

    def _create_object_prediction_list_from_original_predictions(
        self, shift_amount_list: Any = None, full_shape_list: Any = None
    ) -> None:
        shift = np.reshape(shift_amount_list or [0, 0], -1).tolist()
        shape = full_shape_list and np.reshape(full_shape_list, -1).tolist()
        self._object_prediction_list_per_image = [
            [
                ObjectPrediction(
                    [x, y, x + width, y + height], int(label), self.model.labels[int(label)], None, score, shift, shape
                )
                for x, y, width, height, score, label in self._original_predictions.tolist()
            ]
        ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", help="a data set of image files with boxes")
    parser.add_argument("--model", default="owl-vit")
    parser.add_argument("--tile", type=int, default=320, help="SAHI's slices, in pixels")
    parser.add_argument("--limit", type=int)
    parser.add_argument("--every-tile", action="store_true", help="also find --effort 1, which takes what `tiles` does")
    arguments = parser.parse_args()
    source = open_scenes(arguments.data)
    source = sample(source, arguments.limit, 0) if arguments.limit else source
    detector = load_detector(arguments.model)
    setup = Setup(source, detector, 1, task="detect")
    task: Any = setup.task
    wrapped = ForSahi(model=task.observer, confidence_threshold=0.01, device="cpu")

    def sahi(file: str) -> list[list[float]]:
        sizes = {"slice_height": arguments.tile, "slice_width": arguments.tile}
        found = get_sliced_prediction(file, wrapped, **sizes, verbose=0).object_prediction_list
        return [[*each.bbox.to_xywh(), each.score.value, each.category.id] for each in found]

    def find(file: str, effort: float | None = None) -> list[list[float]]:
        found = ave_scenarios.find(file, task.names, model=detector, effort=effort, threshold=0)
        return [[*each.box, each.confidence, task.names.index(each.label)] for each in found.detections]

    ways = {"sahi": sahi, "find": find}
    if arguments.every_tile:
        ways["find, effort 1"] = lambda file: find(file, 1)
    scenes = [load_scene(source, index, setup.spec.scene_size, "keep") for index in range(len(source))]
    task.observer.encode_views([scenes[0].picture])  # The first pass is slower than the rest.
    beliefs: dict[str, list[np.ndarray]] = {name: [] for name in ways}
    seconds: dict[str, list[float]] = {name: [] for name in ways}
    for scene in progress(scenes, "Searching"):
        longer = max(scene_size(scene))
        for name, way in ways.items():
            start = time.perf_counter()
            rows = way(str(source.image_file(scene.index)))
            seconds[name].append(time.perf_counter() - start)
            beliefs[name].append(np.reshape(rows, (-1, 6)) / [*[longer] * 4, 1, 1])

    truth = task.truths(scenes, np.zeros(len(scenes)))
    scores = {
        name: task.metrics(outcomes_of(task, object_array(beliefs[name]), truth, scenes))["ap50"] for name in ways
    }
    print(f"{len(scenes)} pictures, with 95% intervals")
    for name, score in scores.items():
        ratios = np.divide(seconds["sahi"], seconds[name])
        print(
            "{}: AP50 {:.1f} ({:.1f}, {:.1f}); ".format(name, *score.estimate)
            + "lead over sahi {:+.1f} ({:+.1f}, {:+.1f}); ".format(*score.minus(scores["sahi"])[0])
            + f"{np.mean(seconds[name]):.2f} s a picture; {sum(seconds['sahi']) / sum(seconds[name]):.2f} times "
            + f"sahi's speed, and from {ratios.min():.2f} to {ratios.max():.2f} on single pictures"
        )


if __name__ == "__main__":
    main()
