import pytest

from rayolo.runtime.storage.text import parse_yaml
from yolo_core.errors import InputError

MULTIPLYING = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


def test_a_byte_order_mark_and_crlf_change_nothing():
    assert parse_yaml(b"\xef\xbb\xbfa: 1\r\nb: [no]\r\n", "f") == {"a": 1, "b": [False]}


def test_as_text_keeps_every_word():
    assert parse_yaml(b"[no, 010, 1e3, null]", "f", as_text=True) == ["no", "010", "1e3", "null"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"a: 1\nb: 2\na: 3", "line 3: 'a' is given twice"),
        (b"a: 1\nb: caf\xe9", "line 2: not UTF-8"),
        (b"a:\n\tb: 1", "line 2: not valid YAML"),
        (b"a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        (b"[" * 5000, "nested more than 20"),
        (MULTIPLYING.encode(), "expands to more than"),
        (b"&a [*a]", "expands to more than"),
        (b"#" * (2 << 20), "may have 1,048,576"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_its_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        parse_yaml(data, "job.yaml")


def test_no_break_spaces_in_the_layout_are_spaces():
    assert parse_yaml("a:\xa0x\nb:\n\xa0\xa0-\xa0y\xa0z\n".encode(), "f") == {"a": "x", "b": ["y\xa0z"]}
