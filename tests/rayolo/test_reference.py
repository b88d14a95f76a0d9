from pathlib import Path

from rayolo.cli.reference import reference


def test_the_reference_page_is_up_to_date():
    page = Path(__file__).parents[2] / "docs/reference.md"
    keys = page.read_text().partition("## Job keys")[2].split()
    assert keys == reference().partition("## Job keys")[2].split(), "Run `make reference`."
    assert [line for line in reference().splitlines() if line.startswith("###") and line not in page.read_text()] == []
