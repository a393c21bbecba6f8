"""A worker process imports this before Keras, so it cannot be among the other helpers."""

import threading

from caps_keras.cli.process import prepare_process


def prepare_worker():
    assert threading.active_count() == 1, "glibc's limit on arenas does not apply to an earlier thread's"
    prepare_process()
