"""One rank's training loop: restore, step, validate, checkpoint."""

import copy
import math
import time

import ray.train
import torch

from rayolo.runs.folder import Row
from rayolo.runs.spec import RunSpec, read_spec, write_spec
from rayolo.runtime.outages import patiently
from rayolo.train.checkpoints import Checkpoint, CheckpointWriter, newest_checkpoint
from rayolo.train.mailbox import Mailbox
from rayolo.train.meter import Meter
from rayolo.train.preparation import batches_from, build_step, restore, starting_network
from rayolo.train.ranks import Ranks
from rayolo.train.resolution import choose_batch_size, resolve_spec
from rayolo.train.selection import Selection
from rayolo.train.state import Advanced, Ended, Notice, Progress, Setup, Started
from rayolo.train.threads import Threads
from rayolo.train.validator import Validator
from yolo_core.errors import RunError
from yolo_core.weights.files import network_to_bytes

GPU_STEPS_BETWEEN_DECISIONS = 20
MOST_ROWS = 500
SECONDS_BETWEEN_PREEMPTION_CHECKS = 2
# A run has diverged if its loss stops being finite more than this often within so many decisions.
MOST_RETURNS, RECENT_DECISIONS = 3, 100
SUSPECT_STEPS = 20


class Diverged(RunError):
    """The loss keeps ceasing to be finite."""


class Trainer:
    def __init__(self, setup: Setup, ranks: Ranks, mailbox: Mailbox, threads: Threads) -> None:
        self.setup, self.job, self.ranks, self.mailbox = setup, setup.job, ranks, mailbox
        saved, spec = ranks.broadcast(patiently(self._read_stored) if ranks.rank == 0 else (None, None))
        network = starting_network(setup, saved)
        self.progress = progress = saved.progress if saved else Progress(0, 0)
        self.threads = threads
        threads.settle(self.job, progress, ranks)
        torch.set_num_threads(threads.most)
        self.selection = Selection(setup, progress, Validator(setup.val, ranks), saved)
        self.meter = Meter(progress, setup.order.size)
        begun_with = progress.start_ap
        batch_size = spec.batch_size if spec else progress.batch_size or choose_batch_size(setup, network, ranks)
        with self.meter.timing("validation"):
            self.selection.score_start()
        # A checkpoint without a spec is from release 0.1.0, and goes on as that release began it.
        self.spec = spec or resolve_spec(setup, network.config, batch_size, begun_with if saved else progress.start_ap)
        progress.batch_size, progress.steps = self.spec.batch_size, self.spec.steps
        self.step = build_step(self.spec, self.job.resources, network, progress.step, ranks)
        if saved:
            restore(self.step, saved)
        if spec is None and ranks.rank == 0:
            patiently(lambda: write_spec(setup.folder, self.spec, setup.images))
        self.writer = CheckpointWriter(setup.folder, self.job.checkpoint.keep, self._notify)
        self.last_save = self.last_preemption_check = time.monotonic()
        self.preempted = False
        self.decide_every = GPU_STEPS_BETWEEN_DECISIONS if ranks.device.type == "cuda" else 1
        self.newest = saved or self._checkpoint()

    def _read_stored(self) -> tuple[Checkpoint | None, RunSpec | None]:
        return newest_checkpoint(self.setup.folder, self._notify), read_spec(self.setup.folder)

    def run(self) -> None:
        progress, device = self.progress, self.ranks.device
        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
        self._tell(Started(progress, self.ranks.count, hardware, self.spec.epochs))
        if progress.start_ap is not None:
            self._notify(f"The starting weights score AP {progress.start_ap:.3f}.")
        if self.step.compiled:
            self._notify("Compiling the step, which takes a few minutes.")
        while spoiled := self._train():
            self._go_back(spoiled)
        self._save()
        detections = self.selection.detections() if progress.finished else None
        with self.meter.timing("saving"):
            self.writer.flush()
        self._tell(Ended(progress, detections), wait=True)

    def _train(self) -> range | None:
        """Step until the end or a stop; or until the loss is not finite, and then return the steps that it covers."""
        progress, decide_every = self.progress, self.decide_every
        validate_at = self.spec.validation_steps
        log_every = decide_every * math.ceil(max(5, progress.steps / MOST_ROWS) / decide_every)
        passed_over = {step for start, stop in progress.passed_over for step in range(start, stop)}
        losses, decided = torch.zeros(len(self.step.loss.names), device=self.ranks.device), progress.step

        for batch in self.meter.waiting_for(batches_from(self.setup, self.spec, progress, self.ranks)):
            self._follow_load()
            with self.meter.timing("compute"):
                if progress.step not in passed_over:
                    losses += self.step(batch, progress.step)
                progress.step += 1
                validate = progress.step in validate_at
                if progress.step % decide_every and not validate:
                    continue
                finite, save, stop = self._decide(losses)
                # Batch norm's statistics can overflow under a finite loss, and must reach no checkpoint.
                if not finite or ((save or stop or validate) and not self.step.is_finite()):
                    return range(decided, progress.step)
                decided = progress.step
            rows = [self._row()] if progress.step % log_every == 0 or validate else []
            if validate:
                with self.meter.timing("validation"):
                    rows[0] |= self.selection.validate(self.step.ema, self.spec)
            progress.history += rows
            self._tell(Advanced(progress.step, rows))
            if stop or progress.finished:
                break
            if save or progress.best_step == progress.step:
                self._save()
        return None

    def _follow_load(self) -> None:
        if (count := self.threads.count) != torch.get_num_threads():
            torch.set_num_threads(count)
            self._notify(f"Training with {count} of {self.threads.most} threads, as other work on the machine allows.")

    def _go_back(self, spoiled: range) -> None:
        """Return to the newest checkpoint, and pass over these steps' batches from now on."""
        progress, back = self.progress, self.newest.progress
        recent = sum(stop > spoiled.stop - RECENT_DECISIONS * self.decide_every for _, stop in progress.passed_over)
        if recent >= MOST_RETURNS:
            raise Diverged(
                f"The loss stopped being finite {recent + 1} times by step {spoiled.stop}, so nothing was registered. "
                "Lower optimiser.rate or the loss gains."
            )
        # If that did not help the last time, the harm was done by an update shortly before.
        first = max(back.step, spoiled.start - SUSPECT_STEPS) if recent else spoiled.start
        self._notify(
            f"The loss was not finite by step {spoiled.stop:,}. Going back to step {back.step:,}, "
            f"and passing over {spoiled.stop - first} batch(es)."
        )
        progress.passed_over.append([first, spoiled.stop])
        progress.step, progress.history = back.step, list(back.history)
        restore(self.step, self.newest)
        self.meter = Meter(progress, self.setup.order.size)

    def _decide(self, losses: torch.Tensor) -> tuple[bool, bool, bool]:
        """Whether the losses since the last call are finite, to save and to stop. All ranks decide alike."""
        now = time.monotonic()
        wishes = [
            now - self.last_save > self.job.checkpoint.every_seconds,
            self.mailbox.asked_to_stop,
            now - self.last_preemption_check > SECONDS_BETWEEN_PREEMPTION_CHECKS and not self.preempted,
        ]
        *sums, save, stop, check = self.ranks.all_reduce(torch.cat([losses, losses.new_tensor(wishes)])).tolist()
        losses.zero_()
        self.meter.add_losses(dict(zip(self.step.loss.names, sums, strict=True)))
        if check:
            self.last_preemption_check = now
            self.preempted = ray.train.get_preemption_info() is not None
            if self.preempted:
                self._notify(f"A node is about to be taken away. Saving a checkpoint at step {self.progress.step:,}.")
        return math.isfinite(sum(sums)), bool(save) or (bool(check) and self.preempted), bool(stop)

    def _row(self) -> Row:
        return self.meter.row(self.spec.optimiser.at(self.progress.step - 1, self.spec.steps).kernels)

    def _checkpoint(self) -> Checkpoint:
        network, ema = network_to_bytes(self.step.network), network_to_bytes(self.step.ema)
        state = {name: tensor.to("cpu", copy=True).numpy() for name, tensor in self.step.state().items()}
        return Checkpoint(copy.deepcopy(self.progress), network, ema, self.selection.best or ema, state)

    def _save(self) -> None:
        """Every rank keeps the checkpoint to go back to, and the first writes it."""
        self.last_save = time.monotonic()
        with self.meter.timing("saving"):
            self.newest = self._checkpoint()
            if self.ranks.rank == 0:
                self.writer.save(self.newest)

    def _tell(self, event: object, *, wait: bool = False) -> None:
        if self.ranks.rank == 0:
            self.mailbox.post(event, wait=wait)

    def _notify(self, text: str) -> None:
        self._tell(Notice(text))
