import inspect
import re

import pytest

import rayolo

FUNCTIONS = [name for name in rayolo.__all__ if inspect.isfunction(getattr(rayolo, name))]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_public_functions_docstring_explains_each_argument_and_no_other(name):
    function = getattr(rayolo, name)
    summary, _, arguments = (inspect.getdoc(function) or "").partition("\nArgs:\n")
    explained = re.findall(r"^    \*{0,2}(\w+): \S", re.split(r"\n(?=\S)", arguments)[0], re.MULTILINE)
    assert summary and sorted(explained) == sorted(inspect.signature(function).parameters)
