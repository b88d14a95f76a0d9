import re

import pytest
from pydantic import ValidationError

from rayolo.config.data import DataSettings
from rayolo.config.foreign_keys import FOREIGN_KEYS
from rayolo.config.job import Job
from rayolo.config.loading import answer_unknown_flag, load_job, load_section
from yolo_core.errors import InputError

ANSWERS = [
    ("lr0", "Use optimiser.rate. Muon's rate is on another scale"),
    ("imgsz", "Use image_size"),
    ("optimizer", "Use optimiser.recipe"),
    ("optimizer.rate", "Use optimiser.rate"),
    ("optimizer.lr0", "Use optimiser.rate"),
    ("close_mosaic", "Use augment.plain_ending. It is a share of the run"),
    ("augment.fliplr", "Use augment.horizontal_flip"),
    ("head.center_scale", "Use head.centre_scale"),
    ("patience", "Use validation.patience"),
    ("freeze", "Use optimiser.freeze"),
    ("batch-size", "Use batch_size"),
    ("box", "Use loss.box_gain"),
    ("data", "is a section.* Use source"),
    ("device", "workers counts the GPUs"),
    ("weight_decay", "rayolo has no such setting"),
    ("overlap_mask", "not a key of a job. See docs"),
]


@pytest.mark.parametrize(("key", "answer"), ANSWERS)
def test_another_tools_key_is_answered_with_ours_wherever_it_is_given(key, answer, tmp_path):
    section, _, name = key.rpartition(".")
    values = {"name": "a", "source": "x", **({section: {name: "1"}} if section else {name: "1"})}
    (tmp_path / "job.yaml").write_text(str(values))
    with pytest.raises(InputError, match=f"job.yaml: {key} .*{answer}"):
        load_job(tmp_path / "job.yaml")
    with pytest.raises(InputError, match=answer):
        load_job(None, ["name=a", "source=x", f"{key}=1"])
    with pytest.raises(InputError, match=answer):
        load_job(**values)
    with pytest.raises(ValidationError, match=answer):
        Job(**values)


def test_a_whole_file_of_hyperparameters_is_answered_at_once(tmp_path):
    (tmp_path / "hyp.yaml").write_text("lr0: 0.01\nlrf: 0.1\nhsv_h: 0.015\nmosaic: 1.0\n")
    with pytest.raises(InputError) as raised:
        load_job(tmp_path / "hyp.yaml")
    assert re.findall(r"hyp.yaml: (\w+) is not", str(raised.value)) == ["lr0", "lrf", "hsv_h", "mosaic"]


def test_a_command_that_takes_one_section_suggests_only_its_keys():
    with pytest.raises(InputError, match=r"Did you mean data\.val_share"):
        load_section(DataSettings, "data", ["data.valshare=0.1"])


def test_every_answer_names_real_keys_and_no_real_key_is_called_foreign():
    keys = Job.dotted_keys()
    for name, (ours, note) in FOREIGN_KEYS.items():
        assert {ours, *re.findall(r"\b[a-z]+\.[a-z_]+", note)} <= {None, *keys}
        with pytest.raises(InputError, match=f"^{name} is .*{ours or 'no such setting'}"):
            load_job(name="a", source="x", **{name: "1"})


@pytest.mark.parametrize(
    ("flag", "options", "answer"),
    [
        ("--imgsz", ["--image-size"], "Use --image-size."),
        ("--img-size", ["--job", "--image-size"], "Use --image-size."),
        ("--fliplr", ["--job"], "Use --set augment.horizontal_flip=VALUE."),
        ("--data", ["--job"], "Give the dataset as an argument, with no flag."),
        ("--multi-scale", ["--job"], "rayolo has no such setting."),
        ("--fliplr", ["--image-size"], None),
        ("--colour", ["--job"], None),
    ],
)
def test_another_tools_flag_is_answered_with_what_the_command_takes(flag, options, answer):
    assert answer_unknown_flag(flag, options) == answer
