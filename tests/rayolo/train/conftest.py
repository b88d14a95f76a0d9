import math

import pytest


class Mailbox(list):
    """Asks for a stop once the trainer has reported step `stop_after`."""

    def __init__(self, stop_after):
        self.stop_after, self.asked_to_stop = stop_after, False

    def post(self, event, *, wait=False):
        self.append(event)
        self.asked_to_stop |= getattr(event, "step", -1) == self.stop_after


@pytest.fixture
def fit(home, monkeypatch, ray_session):
    """The training loop in this process. Each call is a new run, unless it `resumes` an earlier one."""
    import torch

    from rayolo.config.job import Job
    from rayolo.ingest.api import ingest
    from rayolo.registry.references import resolve_model
    from rayolo.runs.folder import RunFolder
    from rayolo.runtime.storage.roots import locate
    from rayolo.train import trainer
    from rayolo.train.ranks import Ranks
    from rayolo.train.setup import set_up
    from rayolo.train.threads import Threads

    monkeypatch.setattr(trainer, "SECONDS_BETWEEN_PREEMPTION_CHECKS", math.inf)

    def fit(source, decide_every=1, stop_after=None, resumes=None, **settings):
        job = Job(**{"name": "fit", "source": source, "resources": {"threads": 1}, **settings})
        snapshot, parent = ingest(job.source, job.data), job.weights and resolve_model(job.weights)
        folder = resumes.setup.folder if resumes else RunFolder(locate(home) / f"runs/fit/{len(done)}")
        setup, ranks = set_up(job, snapshot, folder, parent), Ranks(0, 1, torch.device("cpu"), 1)
        done.append(trainer.Trainer(setup, ranks, Mailbox(stop_after), Threads()))
        done[-1].decide_every = decide_every
        done[-1].run()
        return done[-1]

    done, threads = [], torch.get_num_threads()
    yield fit
    torch.set_num_threads(threads)
