"""Holds a Celery worker's pod for as long as it runs a task."""

import http.client
import logging
import threading

from celery.signals import task_postrun, task_prerun

_TTL_SECONDS = 120
_log = logging.getLogger("holdfast")
_running: dict[str, tuple[threading.Event, threading.Thread]] = {}


def _ask(method: str, path: str) -> None:
    """Never raises: a task that runs unheld is better than one that fails."""
    sidecar = http.client.HTTPConnection("127.0.0.1", 7171, timeout=15)
    try:
        sidecar.request(method, path)
        answer = sidecar.getresponse()
        if answer.status != http.HTTPStatus.OK:
            _log.warning("%s %s: %r", method, path, answer.read())
    except (OSError, http.client.HTTPException) as error:
        _log.warning("%s %s: %s", method, path, error)
    finally:
        sidecar.close()


@task_prerun.connect
def _hold(task_id: str, **_: object) -> None:
    hold = f"/v1/holds/{task_id}"
    # The worker has already taken the task from the queue.
    take = f"{hold}?started=true&ttl={_TTL_SECONDS}s"
    finished = threading.Event()

    def renew_then_release() -> None:
        while not finished.wait(_TTL_SECONDS / 3):
            _ask("PUT", take)
        _ask("DELETE", hold)

    _ask("PUT", take)
    keeper = threading.Thread(target=renew_then_release, daemon=True)
    keeper.start()
    _running[task_id] = (finished, keeper)


@task_postrun.connect
def _release(task_id: str, **_: object) -> None:
    finished, keeper = _running.pop(task_id)
    finished.set()
    keeper.join()
