"""`ray up`'s own steps for the head of ray_cluster.yaml. A stand-in for SSH follows the commands and runs none."""

import json
import re
import shlex
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[2]


class OneInstance:
    """What `ray up` asks of a cloud."""

    tags = None

    def non_terminated_nodes(self, tag_filters):
        return ["i-head"] if self.tags else []

    def create_node(self, node_config, tags, count):
        self.tags = dict(tags)

    def node_tags(self, node_id):
        return self.tags

    def set_node_tags(self, node_id, tags):
        self.tags |= tags

    def is_terminated(self, node_id):
        return False

    def external_ip(self, node_id):
        return "127.0.0.1"

    internal_ip = external_ip


class Host:
    """A machine whose Docker has the image of infra/Dockerfile. It keeps track of where files end up."""

    def __init__(self):
        dockerfile = (ROOT / "infra/Dockerfile").read_text().replace("\\\n", " ")
        self.image_environment = shlex.split(" ".join(re.findall(r"^ENV (.*)", dockerfile, re.MULTILINE)))
        # A process in the container gets the declared HOME, or else its user's.
        user_home = "/home/" + re.search(r"useradd .*--uid 1000 (\w+)", dockerfile)[1]
        self.home = dict(pair.split("=", 1) for pair in self.image_environment).get("HOME", user_home)
        self.files, self.container, self.commands_in_container = {}, None, []

    def check_call(self, command, **_):
        self.check_output(command)

    def check_output(self, command):
        if command[0] == "rsync":
            self.files[command[-1].partition(":")[2]] = Path(command[-2]).read_text()
            return b""
        assert command[0] == "ssh"
        return self.answer(shlex.split(without_login_shell(command[-1]))).encode()

    def answer(self, words):
        match words:
            case ["command", "-v", "docker", *_]:
                return "/usr/bin/docker"
            case ["cat", "/proc/meminfo", *_]:
                return "MemAvailable: 30000000 kB"
            case ["docker", "inspect", "-f", "{{.State.Running}}", *_]:
                return json.dumps(self.container is not None)
            case ["docker", "inspect", "-f", "{{json .Config.Env}}", _]:
                return json.dumps(self.image_environment)
            case ["docker", "run", *options]:
                mounts = (value.split(":") for flag, value in pairwise(options) if flag == "-v")
                self.container = {inside: self.files[outside] for outside, inside in mounts}
            case ["rsync", *_, outside, inside]:
                self.container[inside.removeprefix("rayolo:")] = self.files[outside]
            case ["docker", "exec", "rayolo", "printenv", "HOME"]:
                return self.home
            case ["docker", "exec", *_, "/bin/bash", "-c", script]:
                self.commands_in_container.append(without_login_shell(script))
        return ""


def without_login_shell(quoted):
    return re.fullmatch(r"source ~/.bashrc; export [^&]* && \((.*)\)", shlex.split(quoted)[-1])[1]


@pytest.fixture
def token(tmp_path):
    from ray._raylet import AuthenticationTokenLoader

    (tmp_path / "token").write_text("made-up-token")
    (tmp_path / "token").chmod(0o600)
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_AUTH_TOKEN", raising=False)
        patch.setenv("RAY_AUTH_TOKEN_PATH", str(tmp_path / "token"))
        yield "made-up-token"
    AuthenticationTokenLoader.instance().reset_cache()


def test_the_head_starts_with_its_token_and_its_configuration_where_it_looks_for_them(token, tmp_path):
    from ray.autoscaler._private.commands import get_or_create_head_node
    from ray.autoscaler._private.util import prepare_config
    from ray.autoscaler.node_provider import NodeProvider

    class Provider(OneInstance, NodeProvider):
        """Ray's base class brings its Docker and SSH command runners."""

    config = prepare_config(yaml.safe_load((ROOT / "ray_cluster.yaml").read_text()))
    (tmp_path / "key.pem").write_text("made-up-key")
    config["auth"]["ssh_private_key"] = str(tmp_path / "key.pem")
    host, provider = Host(), Provider({}, config["cluster_name"])
    get_or_create_head_node(config, "ray_cluster.yaml", False, False, True, None, _provider=provider, _runner=host)

    assert host.container.get(f"{host.home}/.ray/auth_token") == token
    (start,) = (command for command in host.commands_in_container if "ray start --head" in command)
    autoscaling = json.loads(host.container[re.search(r"--autoscaling-config=(\S+)", start)[1]])
    # The head's autoscaler starts workers with these.
    for path in (autoscaling["auth"]["ssh_private_key"], *autoscaling["file_mounts"].values()):
        assert path.replace("~", host.home) in host.container
    started = re.findall(r"mlflow server|ray start|rayolo schedule serve", " ".join(host.commands_in_container))
    assert started == ["mlflow server", "ray start", "rayolo schedule serve"]
    assert token not in " ".join(host.commands_in_container)
