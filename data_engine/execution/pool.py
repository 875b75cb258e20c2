"""Units on threads, their outcomes handed to the one thread that records them."""

import contextvars
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from data_engine.execution.report import Outcome


class Pool:
    """Daemon threads, so that a cancelled run need not wait for a step that hangs."""

    def __init__(self, stopping: threading.Event) -> None:
        self._stopping = stopping
        self._threads: list[threading.Thread] = []

    def run(
        self, work: Callable[[str], Outcome | None], groups: Sequence[Sequence[str]], workers: int
    ) -> Iterator[Outcome]:
        """The keys of one group run in order."""
        waiting = deque(groups)
        results: queue.Queue[Outcome | BaseException | None] = queue.Queue(maxsize=8 * workers)

        def hand_over(result: Outcome | BaseException | None) -> None:
            while not self._stopping.is_set():
                try:
                    results.put(result, timeout=0.2)
                    return
                except queue.Full:
                    continue

        def serve() -> None:
            try:
                while not self._stopping.is_set():
                    try:
                        group = waiting.popleft()
                    except IndexError:
                        break
                    for key in group:
                        if outcome := work(key):
                            hand_over(outcome)
            except BaseException as error:
                hand_over(error)
            hand_over(None)

        self._threads = [
            threading.Thread(target=contextvars.copy_context().run, args=(serve,), daemon=True)
            for _ in range(workers)
        ]
        for thread in self._threads:
            thread.start()
        while workers:
            try:
                result = results.get(timeout=0.5)  # on Windows an endless wait cannot be interrupted
            except queue.Empty:
                continue
            if isinstance(result, BaseException):
                raise result
            if result is None:
                workers -= 1
            else:
                yield result

    def stop(self, then: Callable[[], None]) -> None:
        """Ask the threads to stop, and call `then` once they have: at once if they do so promptly."""
        self._stopping.set()

        def finish() -> None:
            for thread in self._threads:
                thread.join()
            then()

        closer = threading.Thread(target=finish, daemon=True)
        closer.start()
        closer.join(timeout=5)
