"""What would make a job fail late, or leave its results where nobody finds them."""

import os
import secrets
import socket
import tempfile
from contextlib import ExitStack
from importlib import metadata
from urllib.parse import urlsplit

import msgspec
from packaging.requirements import Requirement

from rayolo.config.job import Job
from rayolo.jobs.bundle import bundle
from rayolo.jobs.connection import Connection
from rayolo.jobs.probe import QUESTION_FILE, Facts, Question, is_server
from rayolo.runtime.progress import say
from rayolo.runtime.storage.roots import home, locate, writable_home
from rayolo.runtime.tracking_uri import public_address, tracking_uri
from yolo_core.errors import InputError, RunError

HOME, TRACKING = "RAYOLO_HOME", "MLFLOW_TRACKING_URI"
PROBE_SECONDS = 180
# Trainers exchange tensors and Arrow blocks, and their results must not depend on which node ran them.
SAME_ON_EVERY_NODE = ("torch", "pyarrow")


def check(cluster: Connection, job: Job, command: str) -> tuple[Job, dict[str, str]]:
    """Ask the cluster's nodes, and raise InputError for the first thing that they lack.

    Returns the job, and the variables that it needs beside the nodes' own. Anyone with the token can read those.
    """
    requirements = [r for r in map(Requirement, metadata.requires("rayolo") or []) if not r.marker]
    sources = [str(source) for source in map(locate, job.source) if source.is_local]
    for source in sources:
        if not os.path.exists(source):
            raise InputError(f"{source}: there is no such folder or file.")
    webhook = job.retrain.webhook_variable if command == "retrain" else None
    uri = _given_uri()
    offered = ["" if _why_it_cannot_travel(uri, all_here) else uri for all_here in (True, False)]
    with ExitStack() as cleanup:
        markers, unwritable = [], None
        if home().is_local:
            # A folder of the same name on a node proves nothing; seeing a new file in it does.
            try:
                marker = tempfile.NamedTemporaryFile(dir=str(writable_home()), prefix=".probe-")  # noqa: SIM115
                markers = [cleanup.enter_context(marker).name]
            except InputError as error:
                unwritable = error
        variables = [HOME, *filter(None, [webhook])]
        say("Checking the job against the cluster's nodes.")
        packages = [each.name for each in requirements]
        facts = ask(cluster, Question(packages, sources + markers, variables, socket.gethostname(), offered))

    job = with_device(job, facts)
    check_versions(facts, requirements)
    check_sources(facts, sources)
    check_gpus(facts, job)
    if webhook and webhook not in facts.variables:
        raise InputError(f"retrain.webhook_variable is {webhook}, which the head node does not have. Set it there.")
    home_is_shared = all(marker in node.paths for marker in markers for node in facts.nodes)
    environment = job_environment(facts, home_is_shared)
    if unwritable and HOME in environment:  # It does not matter to a job that uses the cluster's own.
        raise unwritable
    check_tracking(facts)
    return job, environment


def ask(cluster: Connection, question: Question) -> Facts:
    probe = f"rayolo-check-{secrets.token_hex(4)}"
    cluster.launch(probe, "rayolo.jobs.probe", bundle({QUESTION_FILE: msgspec.json.encode(question)}), {}, {})
    if not (state := cluster.wait(probe, PROBE_SECONDS)).ended:
        cluster.stop(probe)
        raise RunError(f"The cluster did not finish a small check in {PROBE_SECONDS} s. {state.detail}")
    cluster.delete(probe)
    if state.result is None:
        raise InputError(
            f"The cluster (Ray {cluster.ray_version}) cannot run rayolo, which needs `python` on its nodes to "
            f"be 3.11 or newer, with the libraries of infra/Dockerfile. {state.detail}"
        )
    return msgspec.convert(state.result, Facts)


def check_versions(facts: Facts, requirements: list[Requirement]) -> None:
    for node in facts.nodes:
        unmet = [
            f"{requirement} (it has {node.packages.get(requirement.name, 'none')})"
            for requirement in requirements
            if requirement.name not in node.packages
            or not requirement.specifier.contains(node.packages[requirement.name], prereleases=True)
        ]
        if unmet:
            raise InputError(
                f"This rayolo needs {', '.join(unmet)} on the node {node.host}. Only code is shipped: install them "
                "there, or build the cluster's image from this version."
            )
    for package in SAME_ON_EVERY_NODE:
        # A head with no GPU may well have the +cpu build of the same release.
        hosts = {node.packages[package].partition("+")[0]: node.host for node in facts.nodes}
        if len(hosts) > 1:
            found = " and ".join(f"{version} on {host}" for version, host in hosts.items())
            raise InputError(f"The nodes differ in {package}: {found}. Give them all the same image.")


def check_sources(facts: Facts, sources: list[str]) -> None:
    for source in sources:
        if blind := [node.host for node in facts.nodes if source not in node.paths]:
            raise InputError(
                f"{source} is on this machine, but not on the node {blind[0]}. Copy it to a bucket "
                "(`aws s3 sync`) and give its s3:// URL as the source."
            )


def check_gpus(facts: Facts, job: Job) -> None:
    needed = (job.worker_range or (1, 1))[0]
    if facts.most_gpus is not None and with_device(job, facts).resources.gpu and needed > facts.most_gpus:
        raise InputError(
            f"The job needs {needed} GPU{'s' * (needed > 1)}, and this cluster can supply at most {facts.most_gpus}. "
            "Lower `workers`, set resources.gpu=false, or raise the cluster's limit (max_workers, or RAYOLO_MAX_GPUS "
            "on the head node)."
        )


def check_tracking(facts: Facts) -> None:
    if facts.tracking_refuses:
        where = f"On the head node {facts.nodes[0].host}, whose credentials the job would have"
        raise InputError(f"{where}: {facts.tracking_refuses}")
    if facts.tracking_is_away:
        say(f"On the head node {facts.nodes[0].host}: {facts.tracking_is_away} The job can start without it.")


def with_device(job: Job, facts: Facts) -> Job:
    """Left to choose, a job would find no GPU on a cluster that has scaled down, and train on its CPUs."""
    if job.resources.gpu is not None or not facts.most_gpus:
        return job
    return job.model_copy(update={"resources": job.resources.model_copy(update={"gpu": True})})


def job_environment(facts: Facts, home_is_shared: bool) -> dict[str, str]:
    """This machine's RAYOLO_HOME and MLFLOW_TRACKING_URI where they hold on the nodes too; else the nodes' own."""
    all_here = facts.all_on(socket.gethostname())
    environment = {}

    if os.environ.get(HOME) or HOME not in facts.variables:
        if not home_is_shared:
            raise InputError(
                f"{HOME} is {home()}, a folder that the cluster's nodes do not share with this machine. "
                "Set it to an s3:// prefix."
            )
        environment[HOME] = str(home())
    in_bucket = not home().is_local if environment else facts.home_is_bucket

    uri = _given_uri()
    if problem := _why_it_cannot_travel(uri, all_here):
        # Behind a tunnel or a password, the nodes know the same server by an address of their own.
        if not (is_server(uri) and facts.tracking_is_server):
            raise InputError(f"{TRACKING} {problem}")
        say(f"The job will use the cluster's own {TRACKING}.")
    elif uri:
        environment[TRACKING] = uri
    elif not facts.tracking_is_server and (in_bucket or not (all_here if environment else facts.one_host)):
        raise InputError(
            f"{TRACKING} names no server, here or on the cluster, and a SQLite store serves only one machine and a "
            f"local {HOME}. Start `mlflow server` where the nodes can reach it, and set {TRACKING}."
        )
    return environment


def _given_uri() -> str:
    return tracking_uri() if os.environ.get(TRACKING) else ""


def _why_it_cannot_travel(uri: str, all_here: bool) -> str | None:
    if not uri:
        return None
    path = uri.removeprefix("sqlite:///").removeprefix("file://")
    # The whole text is searched, since a parser takes a password with a / in it for part of the path.
    if not os.path.isabs(path) and ("@" in uri or "?" in uri):
        return f"may hold a password, and secrets never travel in a job. Set {TRACKING} on the cluster's nodes."
    shown, parts = public_address(uri), urlsplit(uri)
    if not is_server(uri):
        if not all_here:
            return f"is {shown}, a store that only this machine can use. Start `mlflow server`, and give its address."
        return None if os.path.isabs(path) else f"is {shown}, and a job runs in another folder. Give an absolute path."
    if not all_here and (parts.hostname in ("localhost", "::1", "0.0.0.0") or parts.netloc.startswith("127.")):
        return f"is {shown}, which on each node means that node. Set {TRACKING} on the cluster's nodes."
    return None
