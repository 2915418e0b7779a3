"""Hold signals back until a training step has ended and is saved."""

import signal
from typing import Any, Self

STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM]
# A scheduler announces a pre-emption with one of these, and submitit's handler then requeues.
REQUEUE_SIGNALS = [number for number in signal.Signals if number.name.startswith("SIGUSR")]


class DeferredSignals:
    """Notes signals within a `with` block, until `deliver` is called. A second Ctrl-C is final."""

    def __enter__(self) -> Self:
        self.received: list[int] = []
        handled = [number for number in REQUEUE_SIGNALS if callable(signal.getsignal(number))]
        self.handlers: dict[int, Any] = {
            number: signal.signal(number, self._note) for number in STOP_SIGNALS + handled
        }
        return self

    def __exit__(self, *error: object) -> None:
        for number, handler in self.handlers.items():
            signal.signal(number, handler)

    def _note(self, number: int, frame: object) -> None:
        self.received.append(number)
        if number == signal.SIGINT:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    def deliver(self) -> None:
        """Hand each signal to the handler that it had before, and return if they all do.

        submitit's handler for SIGTERM returns, so that the job lives until it is requeued.

        Raises
        ------
        KeyboardInterrupt
            For Ctrl-C, for a signal without a handler, or if only another rank had a signal.
        """
        if not self.received:
            raise KeyboardInterrupt
        while self.received:
            number = self.received.pop(0)
            if number == signal.SIGINT or not callable(self.handlers[number]):
                raise KeyboardInterrupt
            self.handlers[number](number, None)
