"""Python agents that do what their messages say."""

import abc
import asyncio
import os
import subprocess
import sys
import threading
import time

import roost


class Logging(roost.Agent):
    def log(self, word):
        with open(self.data_dir / "log", "a") as file:
            file.write(f"{word} ")

    def until(self, name):
        while not (self.dir / name).exists():
            time.sleep(0.01)


class Probe(Logging):
    def setup(self):
        self.thread = threading.get_ident()
        self.log("setup")

    def handle(self, message):
        assert self.thread == threading.get_ident()
        word, _, rest = message.text.partition(" ")
        return getattr(self, f"do_{word}")(rest, message)

    def teardown(self):
        self.log("teardown")

    def do_say(self, rest, message):
        return rest

    def do_log(self, rest, message):
        return (self.data_dir / "log").read_text().strip()

    def do_self(self, rest, message):
        attached = [path.read_text() for path in message.attachments]
        return {"name": self.name, "params": self.params, "secrets": sorted(self.secrets), "attached": attached}

    def do_pid(self, rest, message):
        return os.getpid()

    def do_shell(self, rest, message):
        process = subprocess.Popen(rest, shell=True, cwd=self.dir, env=self.env)
        os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
        self.children()  # by now the worker's loop has had its chance to steal the exit code
        return process.wait()

    def do_exit(self, rest, message):
        sys.exit(3)

    def do_ask(self, rest, message):
        return f"heard {self.ask(rest)}"

    def do_spend(self, rest, message):
        self.spent(float(rest))

    def do_poll(self, rest, message):
        while True:
            self.progress(rest)
            time.sleep(0.01)

    def do_deaf(self, rest, message):
        self.progress("not listening")
        self.until("go")

    def do_heed(self, rest, message):
        self.progress("halfway")
        message.cancelled.wait()
        return "half of it"

    def do_unprintable(self, rest, message):
        return type("Unprintable", (), {"__str__": lambda _: sys.exit(4)})()

    def do_yield(self, rest, message):
        yield rest

    def do_fan(self, rest, message):
        if not message.feedback:
            for number in range(int(rest)):
                self.spawn(f"say {number}", kind="python")
        return " ".join(sorted(child.reply for child in message.results))

    def do_delegate(self, rest, message):
        if not message.results:
            self.progress("about to")
            self.until("go")
            return self.spawn(rest, name="kid", system_prompt="Be brief.")
        if len(message.results) == 1:
            return self.send("kid", "again")
        return [child.reply for child in message.results]

    def do_recall(self, rest, message):
        self.cancel(self.spawn("poll for ever", kind="python"))
        return self.children()[-1].status

    def do_overreach(self, rest, message):
        return self.spawn("anything", approval="auto")


class Async(Logging):
    async def setup(self):
        self.ticking = asyncio.create_task(self.tick())

    async def tick(self):
        try:
            await asyncio.Event().wait()
        finally:
            self.log("swept")

    def linger(self):
        self.until("go")
        self.log("left")

    async def handle(self, message):
        match message.text:
            case "where":
                return [os.getpid(), threading.get_ident(), id(asyncio.get_running_loop())]
            case "ask":
                return await self.ask("Which?")
            case "ask unawaited":
                return self.ask("Which?")
            case "stray exit":
                self.stray = asyncio.get_running_loop().call_soon(sys.exit)
            case "block":
                self.until("go")
            case "offload":
                waits = [asyncio.ensure_future(asyncio.to_thread(self.linger)) for _ in range(32)]
                await asyncio.sleep(0)
                self.progress("offloaded")
                await asyncio.gather(*waits)
            case "quick":
                return await asyncio.to_thread(str, "done")
            case "hang":
                self.progress("hanging")
                await asyncio.Event().wait()
            case _:
                raise KeyError(message.text)
        return None


class Watcher(Logging):
    """It has only `run`."""

    def run(self):
        self.log("run")
        self.report("idle", "watching")
        while not self.stopping.wait(0.01):
            if (order := self.dir / "order").exists() and (word := order.read_text()):
                order.unlink()
                if word == "crash":
                    raise RuntimeError("the feed is gone")
                if word == "return":
                    return
                self.log(self.spawn(self.ask("What next?"), name="kid", program=Probe))
                while not (reply := self.children()[0].reply):
                    time.sleep(0.01)
                self.log(reply)

    def teardown(self):
        self.log("teardown")


class Stubborn(Logging):
    async def handle(self, message):
        return "here"

    async def run(self):
        while not (self.dir / "go").exists():
            try:  # noqa: SIM105
                await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                pass


class Abstract(Probe, abc.ABC):
    @abc.abstractmethod
    def missing(self): ...


class BadStart(roost.Agent):
    def setup(self):
        raise ValueError("no licence")

    def handle(self, message):
        return "never"
