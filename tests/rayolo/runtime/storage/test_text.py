import pytest

from rayolo.runtime.storage.roots import locate
from rayolo.runtime.storage.text import parse_yaml, read_small_file
from yolo_core.errors import InputError

MULTIPLYING = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def test_a_byte_order_mark_and_crlf_change_nothing():
    assert parse_yaml(b"\xef\xbb\xbfa: 1\r\nb: [no]\r\n", "f") == {"a": "1", "b": ["no"]}


def test_every_scalar_stays_text_and_no_tag_runs_code():
    assert parse_yaml(b"[no, 010, 1e3, null]", "f") == ["no", "010", "1e3", "null"]
    assert parse_yaml(b"a: !!python/object/apply:os.getcwd []", "f") == {"a": []}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a: 1\nb: 2\na: 3", "line 3: 'a' is given twice"),
        (b"a: 1\nb: caf\xe9", "line 2: not UTF-8"),
        (b"a:\n\tb: 1", "line 2: not valid YAML"),
        (b"[" * 5000, "nested more than 20"),
        (MULTIPLYING.encode(), "expands to more than"),
        (b"&a [*a]", "expands to more than"),
        (b"#" * (2 << 20), "limit for such a file is 1,048,576"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_cause(data, cause, tmp_path):
    (tmp_path / "job.yaml").write_bytes(data)
    with pytest.raises(InputError, match=cause):
        parse_yaml(read_small_file(locate(tmp_path / "job.yaml")), "job.yaml")


def test_no_break_spaces_in_the_layout_are_spaces():
    assert parse_yaml("a:\xa0x\nb:\n\xa0\xa0-\xa0y\xa0z\n".encode(), "f") == {"a": "x", "b": ["y\xa0z"]}
