"""The Compose stack as plain processes on loopback: Ray, MLflow on PostgreSQL, SeaweedFS and the schedule server.

    python infra/local_stack.py FOLDER      # runs until Ctrl-C; then `. FOLDER/env` in another shell

From Python, `with Stack() as stack:` starts it, `stack.environment` points a client at it, and `kill`, `start` and
`paused` break and mend its services by name. Needs `weed`, `initdb` and `postgres` on PATH, and rayolo[server].
"""

import argparse
import contextlib
import json
import os
import pwd
import secrets
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import psutil

HOST = "127.0.0.1"
BUCKET = "rayolo"
SERVICES = ("s3", "postgres", "mlflow", "head", "node-1", "node-2", "scheduler")
PORTS = ("s3", "master", "volume", "filer", "postgres", "mlflow", "gcs", "dashboard", "ray-client")
GRPC_PORTS = ("s3", "master", "volume", "filer")
START_SECONDS = 240


class Stack:
    """The services' data stays in `folder` from one start to the next; with no folder it is thrown away."""

    def __init__(self, folder: Path | None = None, services: Sequence[str] = SERVICES, node_cpus: int = 4) -> None:
        self.services, self.node_cpus = services, node_cpus
        self._cleanup = contextlib.ExitStack()
        self.folder = folder.resolve() if folder else self._temporary_folder()
        # Ray keeps sockets here, and a socket's path has at most 107 characters.
        self.ray_folder = self._temporary_folder()
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        for name in ("logs", "s3", "user/.ray"):
            (self.folder / name).mkdir(parents=True, exist_ok=True, mode=0o700)
        # Without this file Ray asks the cloud metadata addresses which cloud it is on.
        (self.folder / "user/ray_bootstrap_config.yaml").write_text("{}")
        self.ports = self._remembered("ports", lambda: _free_ports([*PORTS, *(f"{p}-grpc" for p in GRPC_PORTS)]))
        self.secrets = self._remembered(
            "secrets", lambda: {n: secrets.token_hex(20) for n in ("s3", "postgres", "ray")}
        )
        self.environment = {
            "RAYOLO_HOME": f"s3://{BUCKET}/home",
            "MLFLOW_TRACKING_URI": f"http://{HOST}:{self.ports['mlflow']}",
            "MLFLOW_DISABLE_TELEMETRY": "true",
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self.ports['s3']}",
            "AWS_ACCESS_KEY_ID": "rayolo",
            "AWS_SECRET_ACCESS_KEY": self.secrets["s3"],
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "RAY_ADDRESS": f"{HOST}:{self.ports['gcs']}",
            "RAY_API_SERVER_ADDRESS": f"http://{HOST}:{self.ports['dashboard']}",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.secrets["ray"],
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # or Ray swaps 127.0.0.1 for the LAN address
        }

    def __enter__(self) -> Self:
        try:
            for wave in (("postgres",), ("s3", "head", "mlflow"), ("node-1", "node-2", "scheduler")):
                self.start(*(name for name in wave if name in self.services))
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            self._cleanup.callback(self.kill, *self.processes)  # even after a second Ctrl-C
            if (database := self.processes.get("postgres")) and database.poll() is None:
                database.send_signal(signal.SIGINT)  # a clean shutdown, which frees its shared memory
                with contextlib.suppress(subprocess.TimeoutExpired):
                    database.wait(10)

    def start(self, *names: str) -> None:
        """Start services side by side, and return once they all answer."""
        for name in names:
            with self.log(name).open("ab") as log:
                self.processes[name] = subprocess.Popen(
                    self._command(name),
                    env=self._service_environment(name),
                    cwd=self.folder,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    **(_database_account() if name == "postgres" else {}),
                )
        deadline = time.monotonic() + START_SECONDS
        for name in names:
            while not self._answers(name):
                if self.processes[name].poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{name} did not start:\n{self.log(name).read_text()[-3000:]}")
                time.sleep(0.25)

    def kill(self, *names: str) -> None:
        """SIGKILL each service with everything it started, as when its machine is lost."""
        for name in names:
            _signal_all(self.family(name), signal.SIGKILL)
            self.processes.pop(name).wait()

    @contextlib.contextmanager
    def paused(self, name: str) -> Iterator[None]:
        """Freeze a service: it still accepts connections, and answers none."""
        family = self.family(name)
        _signal_all(family, signal.SIGSTOP)
        try:
            yield
        finally:
            _signal_all(family, signal.SIGCONT)

    def family(self, name: str) -> list[psutil.Process]:
        """A service's process and all its descendants."""
        if self.processes[name].poll() is not None:
            return []
        process = psutil.Process(self.processes[name].pid)
        return [process, *process.children(recursive=True)]

    def log(self, name: str) -> Path:
        return self.folder / "logs" / f"{name}.log"

    def _command(self, name: str) -> list[str]:
        ports = self.ports
        if name == "s3":
            flags = f"server -s3 -ip={HOST} -master.volumeSizeLimitMB=256 -volume.max=0 -s3.port.iceberg=0".split()
            flags += ["-master.electionTimeout=1s"]  # a restarted master waits this long to elect itself
            for part in GRPC_PORTS:
                flags += [f"-{part}.port={ports[part]}", f"-{part}.port.grpc={ports[f'{part}-grpc']}"]
            sockets = [f"-{part}.localSocket={self.ray_folder}/{part}.sock" for part in ("filer", "s3")]
            return ["weed", *flags, *sockets, f"-dir={self.folder / 's3'}"]
        if name == "postgres":
            return ["postgres", "-D", str(self._database()), "-h", HOST, "-p", str(ports["postgres"]), "-k", ""]
        if name == "mlflow":
            store = f"postgresql+psycopg://mlflow@{HOST}:{ports['postgres']}/postgres"
            flags = f"--host={HOST} --port={ports['mlflow']} --workers=1 --backend-store-uri={store}".split()
            return [sys.executable, "-m", "mlflow", "server", *flags, f"--artifacts-destination=s3://{BUCKET}/mlflow"]
        if name == "scheduler":
            return [sys.executable, "-m", "rayolo", "schedule", "serve"]
        if name != "head":
            node = Path(__file__).with_name("loopback_node.py")
            arguments = [node, self.environment["RAY_ADDRESS"], name, self.node_cpus, self.ray_folder / name]
            return [sys.executable, *map(str, arguments)]
        flags = f"--head --block --node-name=head --node-ip-address={HOST} --port={ports['gcs']} --num-cpus=0".split()
        flags += ["--num-gpus=0", f"--object-store-memory={2**30}", f"--temp-dir={self.ray_folder}"]
        flags += [f"--dashboard-port={ports['dashboard']}", f"--ray-client-server-port={ports['ray-client']}"]
        flags += ["--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"]
        return [sys.executable, "-m", "ray.scripts.scripts", "start", *flags]

    def _service_environment(self, name: str) -> dict[str, str]:
        own = {
            "HOME": str(self.folder / "user"),
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",  # jobs run `python`
        }
        if name == "s3":
            # For 20 s after its start SeaweedFS makes only one volume, and a first write would wait for seven.
            own["WEED_MASTER_VOLUME_GROWTH_COPY_1"] = "1"
        if name == "mlflow":
            # Its background job runner serves only LLM features, and costs several processes.
            own |= {"PGPASSWORD": self.secrets["postgres"], "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
        return {**os.environ, **self.environment, **own}

    def _answers(self, name: str) -> bool:
        try:
            if name == "s3":
                return self._bucket_takes_writes()
            if name == "postgres":
                probe = ["pg_isready", "-q", "-h", HOST, "-p", str(self.ports["postgres"]), "-U", "mlflow"]
                return subprocess.run([*probe, "-d", "postgres"]).returncode == 0
            if name == "mlflow":
                return bool(_get(f"{self.environment['MLFLOW_TRACKING_URI']}/health"))
            if name == "scheduler":
                return self.processes[name].poll() is None and "Serving" in self.log(name).read_text()
            url = f"{self.environment['RAY_API_SERVER_ADDRESS']}/api/v0/nodes"
            nodes = json.loads(_get(url, Authorization=f"Bearer {self.secrets['ray']}"))["data"]["result"]["result"]
            return any(node["node_name"] == name and node["state"] == "ALIVE" for node in nodes)
        except OSError:
            return False

    def _bucket_takes_writes(self) -> bool:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        socket.create_connection((HOST, self.ports["s3"])).close()
        s3 = boto3.client(
            "s3",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            aws_access_key_id=self.environment["AWS_ACCESS_KEY_ID"],
            aws_secret_access_key=self.secrets["s3"],
            region_name=self.environment["AWS_DEFAULT_REGION"],
            config=Config(retries={"total_max_attempts": 1}),
        )
        try:
            if not s3.list_buckets()["Buckets"]:
                s3.create_bucket(Bucket=BUCKET)
            s3.put_object(Bucket=BUCKET, Key="ready", Body=b"ready")
        except (BotoCoreError, ClientError):
            return False
        return True

    def _database(self) -> Path:
        data, account = self.folder / "postgres", _database_account()
        if not (data / "PG_VERSION").exists():
            data.mkdir(mode=0o700, exist_ok=True)
            with tempfile.NamedTemporaryFile("w") as password:
                print(self.secrets["postgres"], file=password, flush=True)
                if account:
                    self.folder.chmod(self.folder.stat().st_mode | 0o001)
                    shutil.chown(data, account["user"])
                    shutil.chown(password.name, account["user"])
                command = ["initdb", "-D", str(data), "-U", "mlflow", "-A", "scram-sha-256", "-E", "UTF8", "--no-sync"]
                subprocess.run(
                    [*command, f"--pwfile={password.name}"], cwd="/", check=True, stdout=subprocess.DEVNULL, **account
                )
        return data

    def _temporary_folder(self) -> Path:
        return Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="st", ignore_cleanup_errors=True)))

    def _remembered(self, name: str, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        file = self.folder / "user" / f"{name}.json"
        if not file.exists():
            file.write_text(json.dumps(make()))
        return dict(json.loads(file.read_text()))


def _database_account() -> dict[str, Any]:
    """PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def _free_ports(names: Sequence[str]) -> dict[str, int]:
    """Below the range the system hands out, so that no connection takes a port while its service is down."""
    ports: dict[str, int] = {}
    with contextlib.ExitStack() as held:
        while len(ports) < len(names):
            port = 20000 + secrets.randbelow(10000)
            with contextlib.suppress(OSError):
                held.enter_context(socket.create_server((HOST, port)))
                ports[names[len(ports)]] = port
    return ports


def _signal_all(processes: list[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _get(url: str, **headers: str) -> bytes:
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers), timeout=10) as response:
        return bytes(response.read())


def main() -> None:
    parser = argparse.ArgumentParser(description="Run Ray, MLflow, S3 and the schedule server on loopback.")
    parser.add_argument("folder", type=Path, help="keeps the bucket, the database and the logs")
    parser.add_argument("--node-cpus", type=int, default=4, help="CPUs that each of the two Ray nodes offers")
    arguments = parser.parse_args()
    if missing := [program for program in ("weed", "initdb", "postgres") if not shutil.which(program)]:
        parser.error(f"{', '.join(missing)} not on PATH: install SeaweedFS and PostgreSQL (both are on conda-forge)")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), Stack(arguments.folder, node_cpus=arguments.node_cpus) as stack:
        settings = stack.folder / "env"
        settings.touch(mode=0o600)
        settings.write_text("".join(f"export {key}={shlex.quote(value)}\n" for key, value in stack.environment.items()))
        print(f"Ready. MLflow is at {stack.environment['MLFLOW_TRACKING_URI']}. In another shell:", flush=True)
        print(f"  . {shlex.quote(str(settings))}", flush=True)
        while not (ended := [name for name, process in stack.processes.items() if process.poll() is not None]):
            time.sleep(1)
        sys.exit(f"{ended[0]} ended: see {stack.log(ended[0])}")


if __name__ == "__main__":
    main()
