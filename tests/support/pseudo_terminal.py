"""A roost command on a terminal of its own."""

import fcntl
import os
import select
import termios

import psutil

from harness import PATIENCE_S, until
from roost.worker.terminal.emulator import Emulator


class Screen:
    def __init__(self, roost, *arguments, size=(24, 80)):
        self.keyboard, device = os.openpty()
        termios.tcsetwinsize(device, size)
        self.text = b""
        self.process = roost.popen(
            *arguments,
            stdin=device,
            stdout=device,
            stderr=device,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
        )
        os.close(device)

    def expect(self, text, times=1):
        while self.text.count(text.encode()) < times:
            assert self.read(), f"{text!r} never came; the screen has {self.text!r}"

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def interrupt(self):
        """Python holds a signal that comes just before a blocking read until that read returns."""
        until(lambda: psutil.Process(self.process.pid).status() == psutil.STATUS_SLEEPING, "the command to wait")
        self.type("\x03")

    def finish(self):
        while self.read():
            pass
        os.close(self.keyboard)
        return self.process.wait()

    def read(self):
        assert select.select([self.keyboard], [], [], PATIENCE_S)[0], self.text
        try:
            data = os.read(self.keyboard, 65536)
        except OSError:
            return False
        self.text += data
        return bool(data)


class Display(Screen):
    """For a command that redraws: what a person would see, scrollback included."""

    def __init__(self, roost, *arguments, size=(24, 80)):
        super().__init__(roost, *arguments, size=size)
        self._emulator = Emulator(size[1], size[0])

    @property
    def shown(self):
        return self._emulator.everything()

    def expect(self, text, times=1):
        while self.shown.count(text) < times:
            assert self.read(), f"{text!r} never came; the screen has\n{self.shown}"

    def read(self):
        before = len(self.text)
        more = super().read()
        self._emulator.feed(self.text[before:])
        return more
