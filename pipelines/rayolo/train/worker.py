"""What Ray Train runs on each worker: the trainer, and the verdict on whatever ends it."""

import gc
from typing import Any

import ray

from rayolo.runtime import outages
from rayolo.runtime.defaults import set_defaults
from rayolo.runtime.storage.location import StorageUnavailable
from rayolo.stream.dataset import warm_up
from rayolo.train.follow import STORAGE_AWAY
from rayolo.train.mailbox import Mailbox
from rayolo.train.state import Failed, Notice
from rayolo.train.threads import Threads
from yolo_core.errors import InputError, RunError


def work(config: dict[str, Any]) -> None:
    set_defaults()
    threads = Threads()
    warm_up()
    gc.disable()  # Looking for cycles among torch's objects is a quarter of its import.
    # Imported here because the driver and Ray's controller also load this module, and need no torch.
    import torch

    from rayolo.train.ranks import Ranks
    from rayolo.train.trainer import Trainer

    gc.freeze()
    gc.enable()
    mailbox: Mailbox = config["mailbox"]
    outages.notify = lambda text: mailbox.post(Notice(text))
    trainer = None
    try:
        trainer = Trainer(ray.get(config["setup"]), Ranks.join(), mailbox, threads)
        trainer.run()
    except Exception as raised:
        error = raised.cause if isinstance(raised, ray.exceptions.RayTaskError) else raised
        # These two say nothing about the job, however often they happen at one step.
        if isinstance(error, StorageUnavailable):
            raise StorageUnavailable(f"{STORAGE_AWAY}. {error}") from None
        if isinstance(error, ray.exceptions.RayError):
            raise
        if isinstance(error, torch.OutOfMemoryError):
            error = InputError("The GPU ran out of memory. Use a smaller batch size or image size, or more workers.")
        final = error if isinstance(error, InputError | RunError) else None
        kind = InputError if isinstance(final, InputError) else outages.Outage if outages.is_outage(final) else RunError
        step = trainer.progress.step if trainer else 0
        mailbox.post(Failed(step, f"{type(error).__name__}: {error}", final and kind(str(final))), wait=True)
        if final is None:
            raise
    finally:
        threads.close()
