"""Background threads that overlap decoding and encoding with inference."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def iterate_batches[Item](items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yield lists of up to `size` items. If `items` raises, the incomplete batch is yielded first."""
    batch: list[Item] = []
    try:
        for item in items:
            batch.append(item)
            if len(batch) == size:
                yield batch
                batch = []
    except Exception:
        if batch:
            yield batch
        raise
    if batch:
        yield batch


def prefetch[Item](items: Iterable[Item], depth: int) -> Generator[Item]:
    """Yield `items`, and raise their exception, producing up to `depth` of them ahead on another thread."""
    iterator = iter(items)
    pool = ThreadPoolExecutor(1, "poise-decode")
    try:
        futures = deque(pool.submit(next, iterator, None) for _ in range(depth))
        while (item := futures.popleft().result()) is not None:
            futures.append(pool.submit(next, iterator, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)


class AsyncWriter[Item]:
    """Passes items to `write` in order on another thread, with at most `depth` of them queued.

    An exception in `write` is raised by a later `put` or by `close`.
    """

    def __init__(self, write: Callable[[Item], None], depth: int) -> None:
        self._write, self._depth = write, depth
        self._pool = ThreadPoolExecutor(1, "poise-encode")
        self._pending: deque[Future[None]] = deque()

    def put(self, item: Item) -> None:
        """Queue one item, blocking while the queue is full."""
        self._pending.append(self._pool.submit(self._write, item))
        if len(self._pending) > self._depth:
            self._pending.popleft().result()

    def close(self) -> None:
        """Wait until every queued item is written."""
        self._pool.shutdown()
        while self._pending:
            self._pending.popleft().result()
