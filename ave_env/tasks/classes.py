"""What tasks about classes share: a logit for each class, or a map for each."""

from collections.abc import Sequence

import numpy as np

from ave_env.scenes import Scene, SceneSource
from ave_env.support import Array, AVEError
from ave_env.tasks.depiction import TOP, Depiction, Guess
from ave_env.tasks.labels import ClassMap, Labels
from ave_env.tasks.task import Outcomes, Task


class NamingClasses(Task):
    outcome_name = "right"
    truth_title = "Label"
    labels: Labels

    def prepare(self) -> None:
        if self.observer and len(self.spec.logits_shape) != 1:
            raise AVEError(f"{self.spec.name} doesn't classify. Pass the --task that it is for.")
        self.labels = Labels(self.source, self.spec if self.observer else None)

    def truths(self, scenes: Sequence[Scene], goals: np.ndarray) -> np.ndarray:
        return self.labels.truths([scene.label for scene in scenes])

    def probabilities(self, logits: Array) -> Array:
        raise NotImplementedError

    def chosen(self, classes: np.ndarray) -> Sequence[int]:
        """The classes in one episode's truth or answer."""
        raise NotImplementedError

    def describe(self, episode: Outcomes) -> tuple[str, str]:
        return self._words(episode["truth"]) or "nothing", self._words(episode["answer"]) or "nothing"

    def _words(self, classes: np.ndarray) -> str:
        return ", ".join(map(self.labels.name, self.chosen(classes)))

    def depict(self, scene: Scene, goal: int, belief: np.ndarray | None, truth: np.ndarray | None) -> Depiction:
        words = "" if truth is None else self._words(truth)
        shown = Depiction(truth=f"{self.truth_title}: {words or 'none'}")
        if belief is None or truth is None:
            return shown
        chances = self.probabilities(belief[None])[0]
        true = self.chosen(truth)
        guesses = [
            Guess(self.labels.name(c), float(chances[c]), c in true) for c in np.argsort(-chances)[:TOP].tolist()
        ]
        return shown._replace(guesses=guesses, confidence=guesses[0].probability)


USUAL_MAPPER = "mapper-coco-v2"
FIT_ONE = "Fit a map observer with `ave transfer --task {}`."


class MappingClasses(Task):
    """Each map (M, M) holds the log-odds that a place shows its class."""

    classes: ClassMap

    def default_model(self, source: SceneSource) -> str:
        return USUAL_MAPPER

    def prepare_maps(self, name: str, labelled: SceneSource) -> None:
        """`name` is the task's, as --task spells it. The classes of `labelled` are matched to the observer's."""
        fit_one = FIT_ONE.format(name)
        shape = self.spec.logits_shape
        if self.observer and (len(shape) != 3 or shape[0] != len(self.spec.classes) or shape[1] != shape[2]):
            raise AVEError(
                f"The {name} task needs a square map for each class, and {self.spec.name} gives none. "
                f"{fit_one} Or use {USUAL_MAPPER}."
            )
        self.classes = ClassMap(labelled, self.spec if self.observer else None, fit_one)
        if self.classes.names is None:
            raise AVEError(f"With model=None, the {name} task needs a source that names its `classes`.")
