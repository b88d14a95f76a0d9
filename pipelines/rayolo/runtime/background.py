"""Work that may never return, and so must not hold up the exit as an executor's thread would."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def in_background(function: Callable[[], object]) -> Future[object]:
    running: Future[object] = Future()

    def run() -> None:
        try:
            running.set_result(function())
        except BaseException as error:
            running.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return running
