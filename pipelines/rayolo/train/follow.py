"""The driver's reading of the workers' events: show progress, pass on metrics, and give up when retrying is futile."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack

from rayolo.runs.folder import Row
from rayolo.runtime.outages import Outage
from rayolo.runtime.progress import progress, say
from rayolo.train.state import Advanced, Ended, Event, Failed, Notice, Restarting, Started
from yolo_core.errors import RunError

# Ray passes on only the text of a worker's error, so the worker marks an outage with these words.
STORAGE_AWAY = "Storage is away"

Log = Callable[[list[Row]], None]


def follow(events: Iterable[Event], max_restarts: int, log: Log) -> Ended:
    restarts, resumed_at, earlier_faults, this_attempt = 0, 0, set[tuple[int, str]](), set[tuple[int, str]]()
    bar, latest, steps, epochs = None, dict[str, float](), 1, 1
    with ExitStack() as display:
        for event in events:
            match event:
                case Started(state, workers, hardware, epochs):
                    steps = state.steps
                    restarts, resumed_at = restarts if state.step == resumed_at else 0, state.step
                    action = f"Resuming at step {state.step:,} of" if state.step else "Training for"
                    say(f"{action} {state.steps:,} steps of {state.batch_size} images, on {workers} x {hardware}.")
                    bar = bar or display.enter_context(progress("Training", state.steps))
                    log(state.history)
                case Advanced(step, rows):
                    log(rows)
                    for row in rows:
                        latest |= row
                        if "val/ap" in row:
                            epoch = max(1, round(epochs * row["step"] / steps))
                            say(f"Epoch {epoch} of {epochs}: AP {row['val/ap']:.3f}, AP50 {row['val/ap50']:.3f}")
                    if bar:
                        bar.update(step, _note(latest))
                case Notice(text):
                    say(text)
                case Failed(step, text, error):
                    if error:
                        raise error
                    if (step, text) in earlier_faults:
                        raise RunError(f"Training failed twice in the same way at step {step}: {text}")
                    this_attempt.add((step, text))
                case Restarting(cause):
                    restarts += 1
                    earlier_faults |= this_attempt
                    if restarts > max_restarts:
                        kind = Outage if STORAGE_AWAY in cause else RunError
                        raise kind(f"The workers failed {restarts} times without a new checkpoint: {cause}")
                    last_line = cause.rpartition("\n")[2][:200]
                    say(f"A worker failed ({last_line}). Restarting from the last checkpoint.")
                case Ended():
                    return event
    raise RunError("The workers ended without a result.")


def _note(latest: Row) -> str:
    if "images_per_second" not in latest:
        return ""
    loss = sum(value for name, value in latest.items() if name.startswith("loss/"))
    return f"loss {loss:.3f}  {latest['images_per_second']:.0f} images/s"
