"""Changes to the state of the whole process, which last for one block."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager


@contextmanager
def attributes(target: object, **values: object) -> Iterator[None]:
    """Raises AttributeError for one that the target does not have."""
    with ExitStack() as undo:
        for name, value in values.items():
            undo.callback(setattr, target, name, getattr(target, name))
            setattr(target, name, value)
        yield


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - before.keys():
            os.environ.pop(name, None)
        os.environ.update(before)


@contextmanager
def no_stderr() -> Iterator[None]:
    """By its descriptor, so that compiled code is silent too."""
    with open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as stderr:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
