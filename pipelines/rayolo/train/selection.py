"""Which weights a run registers: the best on its validation images, with the starting weights among the candidates."""

from rayolo.runs.folder import Row
from rayolo.runs.spec import RunSpec
from rayolo.train.checkpoints import Checkpoint
from rayolo.train.state import Progress, Setup
from rayolo.train.validator import Validator
from yolo_core.detections import Detections
from yolo_core.metrics import Scores
from yolo_core.models.network import Network
from yolo_core.weights.files import load_network, network_to_bytes
from yolo_core.weights.transfer import blend

CLOSE_TO_START = 0.8


class Selection:
    def __init__(self, setup: Setup, progress: Progress, validator: Validator, saved: Checkpoint | None):
        self._setup, self._progress, self._validator = setup, progress, validator
        self.best = saved.best if saved and progress.ap >= 0 else b""
        self._detections: list[Detections] | None = None

    def score_start(self) -> None:
        """Score the starting weights, unless they know none of the classes or have been scored."""
        start, progress = self._setup.start, self._progress
        if start is None or progress.start_ap is not None:
            return
        scores = self._offer(load_network(start.weights, "the starting weights"), step=0)
        progress.start_class_ap = {name: each.ap for name, each in scores.per_class.items()}
        # A new class's fresh outputs earn a little AP by chance, which is not the starting weights' own.
        by_chance = sum(ap for name, ap in progress.start_class_ap.items() if name not in start.classes)
        progress.start_ap = max(0.0, scores.ap - by_chance / len(scores.per_class))

    def validate(self, ema: Network, spec: RunSpec) -> Row:
        """Score the EMA at this step, and stop the run if its patience is used up."""
        progress = self._progress
        scores = self._offer(ema, progress.step)
        progress.last_class_ap = {name: each.ap for name, each in scores.per_class.items()}
        # Patience counts from the run's own peak, since a fine-tune may dip below its start before it passes it.
        earlier = [(row["val/ap"], -row["step"]) for row in progress.history if "val/ap" in row]
        peak_ap, before_peak = max([*earlier, (scores.ap, -progress.step)])
        stale_epochs = (progress.step + before_peak) * progress.batch_size / self._setup.order.size
        progress.stopped_early = stale_epochs >= spec.patience_epochs and not progress.finished
        if progress.finished and spec.blend_shares and (progress.start_ap or 0) > CLOSE_TO_START * peak_ap:
            self._offer_blends(ema, spec.blend_shares)
        return {"val/ap": scores.ap, "val/ap50": scores.ap50}

    def detections(self) -> list[Detections]:
        """The best weights' detections."""
        if self._detections is None:  # They were found before a restart.
            return self._validator.detect(load_network(self.best, "the best weights"))
        return self._detections

    def _offer_blends(self, tuned: Network, shares: tuple[float, ...]) -> None:
        """Weights part of the way back keep what a fine-tune forgot (Wortsman et al., WiSE-FT)."""
        assert self._setup.first_weights is not None
        first = load_network(self._setup.first_weights, "the first weights")
        if first.config == tuned.config:
            for share in shares:
                self._offer(blend(first, tuned, share), self._progress.step)

    def _offer(self, network: Network, step: int) -> Scores:
        progress, detections = self._progress, self._validator.detect(network)
        scores = self._validator.score(detections, network.config.classes)
        if scores.ap > progress.ap:
            progress.ap, progress.ap50, progress.best_step = scores.ap, scores.ap50, step
            self.best, self._detections = network_to_bytes(network), detections
        return scores
