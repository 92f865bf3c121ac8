"""Serves moto on a loopback port, one request at a time.

As shipped, moto loses concurrent conditional writes, and its SQS long polls spin on a blocked FIFO group.
One lock mends the first. Giving it up while a poll sleeps mends the second.
"""

import logging
import os
import sys
import threading
import time
from collections.abc import Iterable
from wsgiref.types import StartResponse, WSGIEnvironment

from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from moto.sqs.models import Queue
from werkzeug.serving import run_simple

lock = threading.Lock()
moto = DomainDispatcherApplication(create_backend_app)


def sleep_unlocked(self: Queue, timeout: int) -> None:
    lock.release()
    try:
        time.sleep(0.02)
    finally:
        lock.acquire()


def serve(environ: WSGIEnvironment, start: StartResponse) -> Iterable[bytes]:
    with lock:
        return list(moto(environ, start))


port = os.environ["MOTO_PORT"] = sys.argv[1]
Queue.wait_for_messages = sleep_unlocked  # type: ignore[method-assign]
logging.getLogger("werkzeug").setLevel(logging.ERROR)
run_simple("127.0.0.1", int(port), serve, threaded=True)
