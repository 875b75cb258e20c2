"""The threads on which a run works through its units."""

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Sequence


class Pool:
    """Daemon threads, so that a cancelled run need not wait for a step that hangs."""

    def __init__(self, stopping: threading.Event) -> None:
        self._stopping = stopping
        self._threads: list[threading.Thread] = []
        self.error: BaseException | None = None
        """The first error that a unit let through. After it, no further unit is started."""

    def start(
        self,
        work: Callable[[str], None],
        groups: Sequence[Sequence[str]],
        workers: int,
        finish: Callable[[], None],
    ) -> None:
        """Call `work` for every key. The keys of one group run in order, on one thread.

        Each thread calls `finish` when it finds no more work.
        """
        waiting = deque(groups)

        def take() -> Sequence[str]:
            try:
                return () if self._stopping.is_set() or self.error else waiting.popleft()
            except IndexError:
                return ()

        def serve() -> None:
            try:
                while group := take():
                    for key in group:
                        work(key)
                finish()
            except BaseException as error:
                self.error = self.error or error

        self._threads = [
            threading.Thread(target=contextvars.copy_context().run, args=(serve,), daemon=True)
            for _ in range(workers)
        ]
        for thread in self._threads:
            thread.start()

    def is_busy(self, wait: float) -> bool:
        """Whether any thread was still working. If so, this waits for it for up to `wait` seconds."""
        alive = [thread for thread in self._threads if thread.is_alive()]
        if alive:
            alive[0].join(wait)
        return bool(alive)

    def stop(self, then: Callable[[], None]) -> None:
        """Ask the threads to stop, and call `then` once they have.

        If a step hangs, this returns after a few seconds, and `then` is called later from another thread.
        """
        self._stopping.set()
        if not self.is_busy(0):
            then()
            return

        def finish() -> None:
            for thread in self._threads:
                thread.join()
            then()

        closer = threading.Thread(target=finish, daemon=True)
        closer.start()
        closer.join(timeout=5)
