"""One training run: resuming, checkpoints, Ctrl-C, the progress bar and logs. The loop itself stays with its owner.

A loop looks like this:

    scenes = RunScenes(source, settings.out)
    run = Run("adapt", settings, AdaptSettings, scenes, precision=precision)
    run.resume(network.state_dict(), [optimizer])
    with run.training(settings.steps, settings.save_every):
        for step in range(run.step, settings.steps):
            loss = ...  # on scenes.fitting
            loss.backward()
            take_step(optimizer, rate)
            run.reached(step + 1, loss)
"""

import math
import os
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ave_env.support import AVEError, copy_from_first, gathered, is_first_process, progress, say
from elastic_model.runs.checkpoint import Checkpoint, checkpoint_in
from elastic_model.runs.scenes import RunScenes
from elastic_model.runs.settings import require_resumable, require_same_settings, resume_settings
from elastic_model.storage import record_path

LOG_EVERY = 20
"""Steps. Only then does anything wait for the device to hand over the loss."""
FLUSH_SECONDS = 3
"""Closing the log can wait this long."""


class Run:
    """Every process of a job makes the same calls. They hold the same state, so only the first writes."""

    def __init__(self, command: str, settings: Any, kind: Any, scenes: RunScenes, **resolved: Any) -> None:
        """The run resumes only with the same values for the fields of `kind`, and for what is `resolved`.

        A loop whose result depends on the number of processes passes that as `processes`.
        """
        require_same_settings(settings, **resolved)
        self.command = command
        self.folder: Path = settings.out
        self.scenes = scenes
        self.settings = resume_settings(settings, kind, resolved | {"data": scenes.fingerprint})
        self.step = 0
        """The steps taken so far."""
        self.on_save: Callable[[], None] = lambda: None
        """Writes whatever else goes with each checkpoint."""
        self._saved_at: int | None = None
        self._losses: list[Tensor] = []
        self._writer: Any = None

    @property
    def made_by(self) -> dict[str, Any]:
        """For the record of what the run makes. It holds no absolute path."""
        changes = {"data_changes": self.scenes.changes} if self.scenes.changes else {}
        return {"command": self.command, "settings": self.settings} | changes

    def resume(
        self, tensors: dict[str, Any], optimizers: Sequence[torch.optim.Optimizer], extendable: bool = False
    ) -> bool:
        """Take charge of this state, and load the folder's checkpoint into it. Returns whether there was one.

        An `extendable` run may go on to another number of steps.
        """
        self._checkpoint = Checkpoint(self.folder, tensors, optimizers)
        saved = checkpoint_in(self.folder)
        if len(set(gathered(saved and saved["sha256"]))) > 1:
            raise AVEError(f"The processes don't find the same checkpoint in {self.folder}. Put it on a shared disk.")
        if saved is None:
            self._require_nothing_to_overwrite()
            copy_from_first(tensors.values())
            return False
        earlier = saved["settings"]
        if extendable and self.settings["steps"] >= min(earlier.get("steps", 0), saved["step"]):
            earlier["steps"] = self.settings["steps"]
        require_resumable(self.folder, earlier, self.settings)
        self._checkpoint.restore()
        self.step = saved["step"]
        self._saved_at = self.step
        return True

    @contextmanager
    def training(self, steps: int, save_every: int | None = None) -> Iterator[None]:
        """Around the loop, which calls `reached` after each step."""
        from torch.utils.tensorboard import SummaryWriter

        self._steps = steps
        self._save_every = save_every or steps
        with ExitStack() as stack:
            self._ctrl_c = stack.enter_context(_deferred_ctrl_c())
            self._bar = stack.enter_context(progress(None, "Training", initial=self.step, total=steps, unit=" steps"))
            if is_first_process():
                writer = SummaryWriter(self.folder / "logs", purge_step=self.step + 1, flush_secs=FLUSH_SECONDS)
                self._writer = stack.enter_context(writer)
                stack.callback(setattr, self, "_writer", None)  # Once closed, it would open another file.
            yield
            self._stop_if_asked()

    def reached(self, step: int, loss: Tensor | None = None) -> None:
        """The state is that after `step` steps. Save it if that is due, or if the user has pressed Ctrl-C."""
        is_due = step >= self._steps or step // self._save_every > self.step // self._save_every
        self.step = step
        self._bar.update(min(step, self._steps) - self._bar.n)
        if loss is not None:
            self._losses.append(loss.detach())
        if self._losses and (is_due or step % LOG_EVERY == 0):
            self._log_loss()
        if is_due:
            self.save()
        self._stop_if_asked()

    def log(self, values: Mapping[str, float]) -> None:
        """To TensorBoard, at the step last reached. Call it inside `training`."""
        if self._writer:
            for name, value in values.items():
                self._writer.add_scalar(name, value, self.step)

    def save(self) -> None:
        if is_first_process() and self._saved_at != self.step:
            self.scenes.save()
            self._checkpoint.save(self.step, self.settings)
            self.on_save()
        self._saved_at = self.step

    def _log_loss(self) -> None:
        each = gathered(float(torch.stack(self._losses).mean()))
        self._losses.clear()
        loss = sum(each) / len(each)
        if not math.isfinite(loss):
            raise self._checkpoint.diverged(self.step)
        self._bar.set_postfix(loss=f"{loss:.4f}", refresh=False)
        self.log({"train/loss": loss})

    def _stop_if_asked(self) -> None:
        if any(gathered(self._ctrl_c.is_set())):
            self.save()
            say(f"Saved at step {self.step:,}. The same command resumes.")
            raise KeyboardInterrupt

    def _require_nothing_to_overwrite(self) -> None:
        for kind in ("model", "mapper", "agent"):
            if record_path(self.folder, kind).exists():
                raise AVEError(f"{self.folder} holds a {kind}, and no checkpoint to go on from. Choose another --out.")


@contextmanager
def _deferred_ctrl_c() -> Iterator[threading.Event]:
    """The first Ctrl-C only sets the event, as the state is whole only between steps. A second one acts as usual."""
    pressed = threading.Event()
    usual = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield pressed
        return

    def note(*_: Any) -> None:
        pressed.set()
        signal.signal(signal.SIGINT, usual)
        if is_first_process():  # Not by `print`, which the signal may have interrupted.
            os.write(2, b"\nSaving after this step. Press Ctrl-C again to stop without saving.\n")

    signal.signal(signal.SIGINT, note)
    try:
        yield pressed
    finally:
        signal.signal(signal.SIGINT, usual)
