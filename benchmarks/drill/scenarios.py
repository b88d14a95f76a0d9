"""Each scenario is one run, the faults that it meets, and what must be true at its end."""

import re
import signal
import time
from collections.abc import Callable

import safetensors.numpy

from benchmarks.drill import faults
from benchmarks.drill.exposure import is_loopback, listeners
from benchmarks.drill.faults import MOSAIC_WORKER, NODES, TRAINER, processes
from benchmarks.drill.run import STEPS_PER_EPOCH, Drill, Run, expect, hash_arrays, variables, wait_for
from rayolo.jobs.api import job_logs, list_jobs, stop_job

S3_AWAY_SECONDS, MLFLOW_AWAY_SECONDS, DISK_FULL_SECONDS, NOTICE_SECONDS = 60, 300, 15, 120
DRIVER = "rayolo train --job"


def unbroken(drill: Drill) -> None:
    """Submitted from another folder, it trains from S3 on two nodes, and its model is pulled back."""
    run = Run(drill, "unbroken").start("submit")
    first = run.checkpoint_after(run.checkpoint_after(0).step)
    nodes = set(processes(drill.stack, TRAINER).values())
    expect(nodes == set(NODES), f"The trainers are on {nodes}.")
    listening = listeners()
    expect(any(TRAINER in command for _, command in listening), "The trainers' sockets were not looked at.")
    exposed = [listener for listener in listening if not is_loopback(listener[0])]
    expect(not exposed, f"Listening beyond loopback: {exposed}")
    last = run.checkpoint_after(drill.epochs * STEPS_PER_EPOCH * 2 // 3)
    drill.step_seconds = (last.time - first.time) / (last.step - first.step)
    # On a fast machine the faults must still find the run under way.
    drill.checkpoint_seconds = min(drill.checkpoint_seconds, 10 * drill.step_seconds)
    model = run.result()["model_uri"]
    drill.unbroken = run.fingerprint()
    run.result(run.command("pull", model, "--output", "pulled"))
    pulled = hash_arrays(safetensors.numpy.load_file(run.folder / "pulled/model.safetensors"))
    expect(pulled == drill.unbroken.registered_weights, "The pulled weights are not the registered ones.")


def _at_three_moments(name: str, victim: str, kill: faults.Kill, title: str = TRAINER) -> Callable[[Drill], None]:
    def scenario(drill: Drill) -> None:
        run = Run(drill, name).start()
        with run.costing(f"SIGKILL to {victim} in warm-up", run.in_warm_up()):
            kill(run, None)
        with run.costing(f"SIGKILL to {victim} in mid-epoch", run.in_mid_epoch()):
            kill(run, None)
        with (
            run.costing(f"SIGKILL to {victim} while a checkpoint is written", run.in_mid_epoch()),
            faults.checkpoint_half_written(run, title) as writer,
        ):
            kill(run, writer)
        run.result()
        restarts = run.said("Resuming at step")
        expect(restarts == (0 if title == MOSAIC_WORKER else 3), f"It resumed {restarts} times.")
        run.verify()

    return scenario


def damaged_checkpoint(drill: Drill) -> None:
    run = Run(drill, "damaged").start()
    with run.costing("SIGKILL to the driver, and a damaged newest checkpoint", run.checkpoint_after(STEPS_PER_EPOCH)):
        _kill_driver_and_damage(run)
    run.result()
    expect(run.said("is damaged") == 1, "The damage was not noticed.")
    run.verify()


def _kill_driver_and_damage(run: Run) -> None:
    run.process.kill()
    wait_for(lambda: not processes(run.stack, TRAINER), "the trainers to follow their driver")
    time.sleep(1)  # S3 may still be storing their last upload.
    faults.damage_newest_checkpoint(run)
    run.start()


def quick(drill: Drill) -> None:
    """The test suite's share of the drill."""
    run = Run(drill, "quick").start()
    run.checkpoint_after(0)
    with faults.checkpoint_half_written(run) as writer:
        faults.kill_trainer(run, writer)
    run.wait_for(lambda: run.said("Resuming at step"), "the trainers to restart")
    faults.kill_mosaic_worker(run, None)
    run.in_mid_epoch()
    _kill_driver_and_damage(run)
    run.result()
    expect((run.said("Resuming at step"), run.said("is damaged")) == (2, 1), f"It said:\n{run.log.read_text()}")
    expect(run.said("its process or its node was lost") == 1, f"It said:\n{run.log.read_text()}")
    run.verify()


def preempted(drill: Drill) -> None:
    """With checkpoints an hour apart, the notice itself must bring one."""
    run = Run(drill, "preempted").start("train", "--set", "checkpoint.every_seconds=3600")
    run.checkpoint_after(0)  # That of the first validation.
    faults.give_notice(run, NODES[0], NOTICE_SECONDS)
    said = run.wait_for(lambda: re.search(r"Saving a checkpoint at step (\d+)", run.log.read_text()), "the notice")
    with run.costing("A preemption notice, and then the node goes", run.checkpoint_after(int(said[1]) - 1)):
        expect(any(f"{int(said[1]):010}" in entry.path for entry in run.checkpoints()), "The notice saved nothing.")
        drill.stack.kill(NODES[0])
        drill.stack.start(NODES[0])
    run.result()
    expect(run.said("Resuming at step") == 1 >= run.said("A worker failed"), f"It said:\n{run.log.read_text()}")
    run.verify()


def s3_away(drill: Drill) -> None:
    run = Run(drill, "s3-away").start()
    with run.costing(f"S3 killed, and started {S3_AWAY_SECONDS} s later", run.checkpoint_after(STEPS_PER_EPOCH)):
        drill.stack.kill("s3")
        time.sleep(S3_AWAY_SECONDS)
        drill.stack.start("s3")
    run.result()
    run.verify()


def mlflow_away(drill: Drill) -> None:
    """A frozen server is the harder case: where a dead one refuses at once, it holds every call."""
    run = Run(drill, "mlflow-away").start()
    before = run.checkpoint_after(STEPS_PER_EPOCH)
    with drill.stack.paused("mlflow"):
        back = time.monotonic() + MLFLOW_AWAY_SECONDS
        with run.costing(f"MLflow frozen for {MLFLOW_AWAY_SECONDS // 60} minutes", before):
            run.checkpoint_after(before.step + STEPS_PER_EPOCH)
        # The run would be over in a minute. Held up for most of the outage, it stands for one with slow steps.
        while (left := back - time.monotonic()) > 0:
            _hold_trainers(run, min(left, 35))  # After about a minute Ray takes a silent worker for dead.
            run.checkpoint_after(run.step())
    wait_for(
        lambda: run.only_run().data.metrics["epoch"] * STEPS_PER_EPOCH > before.step + STEPS_PER_EPOCH, "metrics", 1
    )
    run.result()
    expect(not run.said("Resuming at step"), "The outage restarted the workers.")
    run.verify()


def _hold_trainers(run: Run, seconds: float) -> None:
    trainer = faults.any_process(run, TRAINER)  # The other waits for it.
    trainer.send_signal(signal.SIGSTOP)
    try:
        time.sleep(seconds)
    finally:
        trainer.send_signal(signal.SIGCONT)


def mlflow_away_at_the_end(drill: Drill) -> None:
    run = Run(drill, "mlflow-end").start()
    run.checkpoint_after(STEPS_PER_EPOCH)
    drill.stack.kill("mlflow")
    try:
        run.result(exit_code=1)
    finally:
        drill.stack.start("mlflow")
    expect(run.said("the same command will register the model") == 1, "It did not say what to do next.")
    began = time.monotonic()
    run.start().result()
    run.faults.append(("MLflow dead at the end: the same command, once it is back", time.monotonic() - began, 0))
    expect(run.said("trained already") == 1, "It trained again.")
    run.verify()


def full_disk(drill: Drill) -> None:
    with faults.small_disk(drill.folder / "disk", 300) as disk, variables(RAYOLO_HOME=str(disk)):
        run = Run(drill, "full-disk").start()
        before = run.checkpoint_after(STEPS_PER_EPOCH)
        with (
            run.costing(f"The storage folder's disk full for {DISK_FULL_SECONDS} s", before),
            faults.filled(disk) as fill,
        ):
            until = time.monotonic() + DISK_FULL_SECONDS
            while time.monotonic() < until:
                fill()
                time.sleep(0.05)
        run.result()
        expect(run.said("No space left"), "The full disk was not reported.")
        run.verify()


def submitted(drill: Drill) -> None:
    """The schedule server starts a job again when its driver dies, and not when a person stops it."""
    run = Run(drill, "submitted").start("submit", "--detach")
    job_id = run.result()["job_id"]
    with run.costing("SIGKILL to a submitted job's driver", run.in_mid_epoch()):
        faults.any_process(run, DRIVER, ("head",)).kill()
    with run.costing("SIGKILL to the whole Ray cluster and the schedule server, then a new one", run.in_mid_epoch()):
        drill.stack.kill("scheduler", "head", *NODES)
        drill.stack.start("head")
        drill.stack.start(*NODES, "scheduler")
    with run.costing("`rayolo jobs stop`, then `rayolo submit`", run.in_mid_epoch()):
        expect(stop_job(f"{job_id}-try3").status == "stopped", "It did not stop.")
        expect(run.only_run().info.status == "KILLED", "The stopped run is still marked as running.")
        stopped_at = run.step()
        run.start("submit")
    run.result()
    expect(run.said(f"Resuming at step {stopped_at} "), "It did not resume where it stopped.")
    last_words = job_logs(f"{job_id}-try3")
    expect(f"Stopped at step {stopped_at} " in last_words, f"The stop saved no checkpoint:\n{last_words}")
    statuses = [state.status for state in list_jobs() if state.name == run.name]
    expect(statuses == ["stopped", "succeeded"], f"The new cluster's jobs are {statuses}.")
    run.verify()


def at_once(drill: Drill) -> None:
    """Two jobs share the cluster, and one of them is started twice."""
    runs = [Run(drill, name).start("submit") for name in ("first", "second")]
    twins = [runs[0].process, runs[0].command("submit", "--job", "job.yaml")]
    runs[1].wait_for(lambda: len(processes(drill.stack, TRAINER)) == 4, "both jobs to train at once", 1)
    runs[1].result()
    codes = sorted(twin.wait() for twin in twins)
    expect(codes == [0, 1] and runs[0].said("is already at work"), f"The twins exited with {codes}.")
    for run in runs:
        run.verify()


def other_workers(drill: Drill) -> None:
    """Another number of workers draws other Mosaics, so here only the run and the version are checked."""
    run = Run(drill, "other-workers").start()
    with run.costing("SIGTERM, then the same command with one worker", run.in_mid_epoch()):
        run.process.terminate()
        run.result(exit_code=1)
        run.start("train", "--workers", "1")
    with run.costing("SIGTERM, then the same command with 1-3 workers", run.in_mid_epoch()):
        run.process.terminate()
        run.result(exit_code=1)
        run.start("train", "--set", "workers=1-3")
    run.result()
    expect(run.said("on 1 x CPU") and run.said("on 3 x CPU"), f"It said:\n{run.log.read_text()}")
    run.fingerprint()


SCENARIOS: dict[str, Callable[[Drill], None]] = {
    "trainer": _at_three_moments("trainer", "a trainer", faults.kill_trainer),
    "mosaic": _at_three_moments("mosaic", "a Mosaic worker", faults.kill_mosaic_worker, MOSAIC_WORKER),
    "node": _at_three_moments("node", "a whole node", faults.kill_node),
    "preempted": preempted,
    "driver": _at_three_moments("driver", "the driver", faults.kill_driver),
    "damaged": damaged_checkpoint,
    "full-disk": full_disk,
    "s3": s3_away,
    "mlflow": mlflow_away,
    "mlflow-end": mlflow_away_at_the_end,
    "submitted": submitted,
    "at-once": at_once,
    "other-workers": other_workers,
}
