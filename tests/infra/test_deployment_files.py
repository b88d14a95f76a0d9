"""Each deployment file against its tool's own schema, offline, and what the files promise about exposure."""

import copy
import json
import re
import subprocess
import sys
import tomllib
from fnmatch import fnmatch
from importlib.resources import files
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml
from packaging.requirements import Requirement

import rayolo

ROOT = Path(__file__).parents[2]
INFRA = ROOT / "infra"
KUBERNETES = "1.33"


def load(path):
    return yaml.safe_load(path.read_text())


def manifests():
    paths = sorted((INFRA / "kuberay").glob("*.yaml"))
    return [document for path in paths for document in yaml.safe_load_all(path.read_text())]


def manifest(kind, name):
    return next(found for found in manifests() if (found["kind"], found["metadata"]["name"]) == (kind, name))


def run_tool(name, *arguments):
    return subprocess.run([Path(sys.executable).with_name(name), *arguments], capture_output=True, text=True)


@pytest.fixture(scope="module")
def aws_cluster():
    """ray_cluster.yaml as `ray up` sees it, with Ray's defaults merged in."""
    from ray.autoscaler._private.util import prepare_config

    return prepare_config(load(ROOT / "ray_cluster.yaml"))


def test_the_aws_cluster_fits_rays_schema(aws_cluster):
    from ray.autoscaler._private.util import validate_config

    validate_config(aws_cluster)
    with pytest.raises(jsonschema.ValidationError):
        validate_config({**aws_cluster, "idle_timeout": 5})


def test_each_aws_node_type_is_a_valid_launch_request(aws_cluster):
    import botocore.session
    from botocore.validate import validate_parameters

    request = botocore.session.get_session().get_service_model("ec2").operation_model("RunInstances").input_shape
    assert set(aws_cluster["available_node_types"]) == {"head", "gpu", "mosaic"}
    for node in aws_cluster["available_node_types"].values():
        validate_parameters({**node["node_config"], "MinCount": 1, "MaxCount": 1}, request)


def test_the_aws_cluster_takes_none_of_rays_open_defaults(aws_cluster):
    profiles = {
        resource["Properties"]["InstanceProfileName"]
        for resource in load(INFRA / "aws/iam.yaml")["Resources"].values()
        if resource["Type"] == "AWS::IAM::InstanceProfile"
    }
    for node in aws_cluster["available_node_types"].values():
        assert node["node_config"]["SecurityGroupIds"]
        assert node["node_config"]["IamInstanceProfile"]["Name"] in profiles
    assert "--dashboard-host=127.0.0.1" in " ".join(aws_cluster["head_start_ray_commands"])
    assert aws_cluster["head_setup_commands"] == aws_cluster["worker_setup_commands"] == []


def test_the_aws_start_commands_are_valid_shell(aws_cluster):
    for key in ("initialization_commands", "head_start_ray_commands", "worker_start_ray_commands"):
        for command in aws_cluster[key]:
            assert "\n" not in command
            subprocess.run(["bash", "-n", "-c", command], check=True)


def test_the_iam_template_passes_cfn_lint():
    # The informational rules check that each action applies to the resources it is given.
    result = run_tool("cfn-lint", "--include-checks=I", "--template", INFRA / "aws/iam.yaml")
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_iam_policies_grant_no_wildcard_action_and_write_only_below_home():
    resources = load(INFRA / "aws/iam.yaml")["Resources"]
    for policy in ("NodePolicy", "HeadPolicy"):
        for statement in resources[policy]["Properties"]["PolicyDocument"]["Statement"]:
            for action in statement["Action"]:
                assert "*" not in action
                assert statement["Resource"] != "*" or action.startswith(("ec2:Describe", "ecr:GetAuthorization"))
                assert not action.startswith(("s3:Put", "s3:Delete")) or "${HomePrefix}/" in str(statement["Resource"])


@pytest.mark.parametrize(("context", "allowed"), [("b", True), ("b/rayolo/x", True), ("b2/rayolo/x", False)])
def test_nodes_may_use_a_kms_key_through_s3_for_their_bucket_alone(context, allowed):
    statements = load(INFRA / "aws/iam.yaml")["Resources"]["NodePolicy"]["Properties"]["PolicyDocument"]["Statement"]
    (grant,) = (
        statement for statement in statements if set(statement["Action"]) == {"kms:Decrypt", "kms:GenerateDataKey"}
    )
    conditions = grant["Condition"]["StringLike"]
    assert fnmatch("s3.us-west-2.amazonaws.com", conditions["kms:ViaService"])
    arns = [arn["Fn::Sub"].replace("${Bucket}", "b") for arn in conditions["kms:EncryptionContext:aws:s3:arn"]]
    assert any(fnmatch("arn:${AWS::Partition}:s3:::" + context, arn) for arn in arns) == allowed


def test_the_image_pins_a_torch_that_rayolo_accepts_and_the_docs_give_its_driver():
    (pinned,) = re.findall(r"pip install .*torch==(\S+)", (INFRA / "Dockerfile").read_text())
    required = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    assert pinned in next(each.specifier for each in required if each.name == "torch")
    assert re.search(rf"torch {pinned} with CUDA .* driver \d+", (ROOT / "docs/cluster.md").read_text())


def test_every_image_tag_is_this_version():
    deployments = [ROOT / "ray_cluster.yaml", INFRA / "Dockerfile", *INFRA.rglob("*.yaml")]
    tags = {tag for file in deployments for tag in re.findall(r"(?:image: \S*|-t )rayolo:(\S+)", file.read_text())}
    assert tags == {rayolo.__version__}


def test_the_dockerfile_passes_hadolint():
    result = run_tool("hadolint", INFRA / "Dockerfile")
    assert result.returncode == 0, result.stdout + result.stderr


def test_the_compose_file_fits_the_compose_schema():
    schema = json.loads(files("check_jsonschema").joinpath("builtin_schemas/vendor/compose-spec.json").read_text())
    compose = load(INFRA / "compose.yaml")
    jsonschema.validate(compose, schema)
    compose["services"]["mlflow"]["port"] = 5000
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(compose, schema)


def test_compose_publishes_on_loopback_only_and_has_no_default_secret():
    services = load(INFRA / "compose.yaml")["services"].values()
    ports = [port for service in services for port in service.get("ports", [])]
    assert ports and all(port.startswith("127.0.0.1:") for port in ports)
    variables = [variable for service in services for variable in service["environment"].items()]
    secrets = [value for name, value in variables if name.endswith(("PASSWORD", "TOKEN", "SECRET_ACCESS_KEY"))]
    assert secrets and all(":?" in value for value in secrets)


def test_the_built_in_kinds_fit_the_kubernetes_schema():
    built_in = [document for document in manifests() if document["kind"] != "RayCluster"]
    assert {"CronJob", "Deployment"} <= {document["kind"] for document in built_in}
    for document in built_in:
        kubernetes_validate.validate(document, KUBERNETES, strict=True)
    misspelt = manifest("CronJob", "rayolo-retrain")
    misspelt["spec"]["timezone"] = misspelt["spec"].pop("timeZone")
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(misspelt, KUBERNETES, strict=True)


def test_the_ray_clusters_pods_fit_the_kubernetes_schema():
    spec = manifest("RayCluster", "rayolo")["spec"]
    for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"]):
        kubernetes_validate.validate({"apiVersion": "v1", "kind": "Pod", **group["template"]}, KUBERNETES, strict=True)


def test_every_pod_names_a_service_account_and_none_shares_the_heads():
    cluster = manifest("RayCluster", "rayolo")["spec"]
    owners = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    owners += [found["spec"] for found in manifests() if found["kind"] == "Deployment"]
    owners.append(manifest("CronJob", "rayolo-retrain")["spec"]["jobTemplate"]["spec"])
    head, *others = (owner["template"]["spec"]["serviceAccountName"] for owner in owners)
    assert {head, *others} == {found["metadata"]["name"] for found in manifests() if found["kind"] == "ServiceAccount"}
    assert head not in others  # KubeRay lets that one manage pods.


def test_the_docs_make_each_secret_in_a_way_that_drops_the_newline():
    made = dict(re.findall(r"kubectl create secret generic (\S+) (--[\w-]+)", (ROOT / "docs/cluster.md").read_text()))
    used = re.findall(r'"secretRef": {"name": "([^"]+)"', json.dumps(manifests()))
    assert made == dict.fromkeys(used, "--from-env-file")


def test_rays_autoscaler_reads_the_ray_cluster_and_finds_the_gpus_it_declares():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    cluster = copy.deepcopy(manifest("RayCluster", "rayolo"))
    cluster["metadata"]["namespace"] = "default"
    groups = _derive_autoscaling_config_from_ray_cr(cluster)["available_node_types"].values()
    gpus = sum(group["max_workers"] * group["resources"].get("GPU", 0) for group in groups)
    assert gpus == int(manifest("ConfigMap", "rayolo")["data"]["RAYOLO_MAX_GPUS"])


def test_the_cron_jobs_job_file_loads(tmp_path):
    from rayolo.config.loading import load_job

    (tmp_path / "job.yaml").write_text(manifest("ConfigMap", "rayolo-retrain")["data"]["job.yaml"])
    assert load_job(tmp_path / "job.yaml", []).name == "aquarium"
