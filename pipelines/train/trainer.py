"""One rank's training loop: restore, step, validate, checkpoint."""

import copy
import math
import time

import ray.train
import torch

from pipelines.train.checkpoints import Checkpoint, CheckpointWriter, newest_checkpoint
from pipelines.train.mailbox import Mailbox
from pipelines.train.meter import Meter
from pipelines.train.preparation import batches_from, build_step, fresh_progress, starting_network
from pipelines.train.ranks import Ranks
from pipelines.train.state import Advanced, Assignment, Ended, Notice, Row, Started
from pipelines.train.validator import Validator, validation_steps
from yolo_core.detections import Detections
from yolo_core.errors import RunError
from yolo_core.weights.files import load_network, network_to_bytes

GPU_STEPS_BETWEEN_DECISIONS = 20
MOST_ROWS = 500
SECONDS_BETWEEN_PREEMPTION_CHECKS = 2


class Diverged(RunError):
    """The loss stopped being finite."""


class Trainer:
    def __init__(self, assignment: Assignment, ranks: Ranks, mailbox: Mailbox) -> None:
        self.assignment, self.job, self.ranks, self.mailbox = assignment, assignment.job, ranks, mailbox
        saved = ranks.from_first(newest_checkpoint(assignment.folder, self._notify) if ranks.rank == 0 else None)
        network = starting_network(assignment, saved)
        self.progress = saved.progress if saved else fresh_progress(assignment, network, ranks)
        self.step = build_step(assignment, network, self.progress, ranks, saved)
        self.best = saved.best if saved and self.progress.best_step else b""
        self.best_detections: list[Detections] | None = None
        self.validator = Validator(assignment.val, ranks)
        self.meter = Meter(self.progress, assignment.order.size)
        self.writer = CheckpointWriter(assignment.folder, self.job.checkpoint.keep, self._notify)
        self.last_save = self.last_preemption_check = time.monotonic()
        self.preempted = False

    def run(self) -> None:
        progress, device = self.progress, self.ranks.device
        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
        self._tell(Started(progress, self.ranks.count, hardware))
        if self.step.compiled:
            self._notify("Compiling the step, which takes a few minutes.")
        validate_at = validation_steps(self.job.validation, self.step.shape, len(self.assignment.val))
        decide_every = GPU_STEPS_BETWEEN_DECISIONS if device.type == "cuda" else 1
        log_every = decide_every * math.ceil(max(5, progress.steps / MOST_ROWS) / decide_every)
        losses = torch.zeros(3, device=device)

        for batch in self.meter.waiting_for(batches_from(self.assignment, progress, self.ranks)):
            with self.meter.timing("compute"):
                losses += self.step(batch, progress.step)
                progress.step += 1
                if progress.step % decide_every and progress.step not in validate_at:
                    continue
                save, stop = self._decide(losses)
            rows = [self._row()] if progress.step % log_every == 0 or progress.step in validate_at else []
            if progress.step in validate_at:
                rows[0] |= self._validate()
            progress.history += rows
            self._tell(Advanced(progress.step, rows))
            if stop or progress.finished:
                break
            if save or progress.best_step == progress.step:
                self._save()

        self._save()
        detections = self._detections_of_best() if progress.finished else None
        with self.meter.timing("saving"):
            self.writer.flush()
        self._tell(Ended(progress, detections), wait=True)

    def _decide(self, losses: torch.Tensor) -> tuple[bool, bool]:
        """Whether to save and whether to stop, the same on every rank. Takes the losses since the last call."""
        now = time.monotonic()
        wishes = [
            now - self.last_save > self.job.checkpoint.every_seconds,
            self.mailbox.asked_to_stop,
            now - self.last_preemption_check > SECONDS_BETWEEN_PREEMPTION_CHECKS and not self.preempted,
        ]
        *sums, save, stop, check = self.ranks.add_up(torch.cat([losses, losses.new_tensor(wishes)])).tolist()
        losses.zero_()
        if not math.isfinite(sum(sums)):
            raise Diverged(
                f"The loss stopped being finite by step {self.progress.step}, so nothing was registered. "
                "Lower optimiser.rate or the loss gains."
            )
        self.meter.add_losses(sums)
        if check:
            self.last_preemption_check = now
            self.preempted = ray.train.get_preemption_info() is not None
            if self.preempted:
                self._notify(f"A node is about to be taken away. Saving a checkpoint at step {self.progress.step:,}.")
        return bool(save) or (bool(check) and self.preempted), bool(stop)

    def _row(self) -> Row:
        return self.meter.row(self.step.schedule.at(self.progress.step - 1).kernels, self.step.exchange_seconds())

    def _validate(self) -> Row:
        progress, patience = self.progress, self.job.validation.patience
        with self.meter.timing("validation"):
            detections = self.validator.detect(self.step.average)
            scores = self.validator.score(detections, self.step.average.config.classes)
            if scores.ap > progress.ap:
                progress.ap, progress.ap50, progress.best_step = scores.ap, scores.ap50, progress.step
                self.best, self.best_detections = network_to_bytes(self.step.average), detections
        stale_epochs = (progress.step - progress.best_step) * progress.batch_size / self.assignment.order.size
        progress.stopped_early = patience is not None and stale_epochs >= patience and not progress.finished
        return {"val/ap": scores.ap, "val/ap50": scores.ap50}

    def _detections_of_best(self) -> list[Detections]:
        if self.best_detections is None:  # They were found before a restart.
            return self.validator.detect(load_network(self.best, "the best weights").to(self.ranks.device))
        return self.best_detections

    def _save(self) -> None:
        self.last_save = time.monotonic()
        if self.ranks.rank == 0:
            with self.meter.timing("saving"):
                network, average = network_to_bytes(self.step.network), network_to_bytes(self.step.average)
                state = {name: tensor.to("cpu", copy=True).numpy() for name, tensor in self.step.state().items()}
                self.writer.save(
                    Checkpoint(copy.deepcopy(self.progress), network, average, self.best or average, state)
                )

    def _tell(self, event: object, *, wait: bool = False) -> None:
        if self.ranks.rank == 0:
            self.mailbox.post(event, wait=wait)

    def _notify(self, text: str) -> None:
        self._tell(Notice(text))
