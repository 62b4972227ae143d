"""Runs moto on a loopback port, which each SIGUSR1 closes or opens. Its data stays."""

import logging
import signal
import sys

# Before any thread starts, so that all of them leave the signal to `sigwait`.
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})


def main(port: int) -> None:
    # Loaded now, so that the first request is not slow.
    import moto.kinesis.urls  # noqa: F401
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    while True:
        server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
        server.start()
        print("port is open", flush=True)
        signal.sigwait({signal.SIGUSR1})
        server.stop()
        print("port is closed", flush=True)
        signal.sigwait({signal.SIGUSR1})


main(int(sys.argv[1]))
