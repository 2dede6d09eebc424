"""The campaign's Python agent. It works in its worker's own process, where the others run commands."""

import time

import roost


class Marker(roost.Agent):
    def handle(self, message):
        verb, tag, seconds, *ask = message.text.split()
        if message.feedback:
            self.write("news", tag, *(child.name for child in message.results))
            return f"done {tag}"
        self.write("heard", tag)
        if verb == "fail":
            raise RuntimeError("as asked")
        if verb == "split":
            self.spawn(f"run {tag}-0 {seconds}", name=f"{tag}-0", kind="python")
            self.spawn(f"say {tag}-1 {seconds}", name=f"{tag}-1", kind="python")
            return "Waiting."
        if verb == "run" and (not ask or self.ask(f"May I mark {tag}.0?")):
            self.write("begin", f"{tag}.0")
            time.sleep(float(seconds))
            self.write("end", f"{tag}.0")
        return f"done {tag}"

    def write(self, *words):
        with open(self.dir / "ledger", "a") as ledger:
            ledger.write(" ".join(words) + "\n")
