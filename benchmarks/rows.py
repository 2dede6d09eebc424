"""The table's rows and targets. To add one, write a function in a module like `measures`, and list it here."""

from collections.abc import Callable
from dataclasses import dataclass

from benchmarks import callers, checkpoints, crowds, isolation, pods, search, terminals, top, web, worktrees
from benchmarks import measures as m
from benchmarks.conversations import at_once, memory_of_one, sleeping_memory
from benchmarks.footprint import base_install
from benchmarks.lineup import ROOST, Contestant
from benchmarks.scale import tenfold
from benchmarks.slow_disk import reading, writing
from benchmarks.stage import Stage

Sample = float | dict[str, float]
Measure = Callable[[Stage], Sample]
Samples = dict[tuple[Measure, Contestant], list[Sample]]
ENGINE, CLUSTER = "DOCKER_HOST", "BENCHMARK_IMAGE"


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    unit: str
    roost: Measure
    peers: Measure | None
    target: float | None  # the highest ratio to the best peer; with no peers, the highest figure
    needs: str | None = None  # the variable that names its engine or cluster; no other is used
    part: str = ""  # of a sample that has several figures
    higher_wins: bool = False  # so the target is the lowest ratio
    absolute: bool = False  # the target is a figure, although there are peers

    @property
    def is_relative(self) -> bool:
        return bool(self.peers) and not self.absolute

    def figure_in(self, sample: Sample) -> float:
        return sample[self.part] if isinstance(sample, dict) else sample

    def measure_of(self, contestant: Contestant) -> Measure | None:
        return self.roost if contestant is ROOST else self.peers


ROWS = (
    Row("step", "CPU per step, no history", "ms", m.step_cpu, m.step_cpu, 0.15),
    Row("history", "CPU per step, 1,000 messages", "ms", m.step_cpu_with_history, m.step_cpu_with_history, 0.06),
    Row("turns", "100 conversations at once", "turns/s", at_once, at_once, 5, part="rate", higher_wins=True),
    Row("stall", "Worst stall of the event loop there", "ms", at_once, at_once, 50, part="stall", absolute=True),
    Row("cold", "Cold start to reply", "ms", m.cold_reply, m.cold_reply, 0.35),
    Row("warm", "Start to reply, supervisor up", "ms", m.warm_reply, m.cold_reply, 0.1),
    Row("idle", "100 idle agents, asleep; a peer has one", "MB", sleeping_memory, memory_of_one, 1),
    Row("awake", "The same with the shared worker still up", "MB", at_once, memory_of_one, 1, part="memory"),
    Row("install", "Base install, on disk", "MB", base_install, base_install, 1, part="disk"),
    Row("install-bytes", "The lengths of its files", "MB", base_install, base_install, None, part="bytes"),
    Row("slow-disk", "Time per step, 10 ms added to each sync", "ms", reading, reading, None, part="time"),
    Row("commits", "Per step that reads a file", "syncs", reading, None, None, part="syncs"),
    Row("commits-write", "Per step that writes one", "syncs", writing, None, None, part="syncs"),
    Row("ls", "`roost ls`, or `--help` or import", "ms", m.quick_command, m.quick_command, 0.2),
    Row("scale-start", "Start-up, 10,000 agents over 1,000", "x", tenfold, None, 1.5, part="start"),
    Row("scale-send", "`send` to its reply, likewise", "x", tenfold, None, 1.5, part="send"),
    Row("scale-page", "A page of `ls`, likewise", "x", tenfold, None, 1.5, part="page"),
    Row("scale-last", "The last messages, likewise", "x", tenfold, None, 1.5, part="last"),
    Row("scale-rss", "Supervisor's peak memory with 10,000 agents", "MB", tenfold, None, 100, part="memory"),
    Row("scale-quiet", "Its share of a core while they are idle", "%", tenfold, None, 0.01, part="quiet"),
    Row("search", "Slowest search for words in a million events", "ms", search.million, None, 100, part="words"),
    Row("search-scan", "One for punctuation that is nowhere", "ms", search.million, None, None, part="scan"),
    Row("search-index", "Indexing them, in the background", "s", search.million, None, None, part="indexing"),
    Row("search-cpu", "Supervisor's CPU to index an event", "µs", search.million, None, None, part="cpu"),
    Row("search-erase", "Erasing one of their agents", "ms", search.million, None, None, part="erase"),
    Row("spawn", "`spawn` over `git worktree add` plus `roost ls`", "x", worktrees.spawn_ratio, None, 1.3),
    Row("review", "`review` of 200 tasks on 10,000 files", "ms", worktrees.review_time, None, 1000),
    Row(
        "checkpoint",
        "Checkpoint after a turn on 20,000 files, over `git status`",
        "x",
        checkpoints.large,
        None,
        2,
        part="after",
    ),
    Row("checkpoint-before", "The one before it, likewise", "x", checkpoints.large, None, 2, part="before"),
    Row("checkpoint-worktree", "The first one in a worktree", "ms", checkpoints.large, None, None, part="worktree"),
    Row("checkpoint-first", "The first one in a checkout", "ms", checkpoints.large, None, None, part="in place"),
    Row("rewind", "Undoing a turn there", "ms", checkpoints.large, None, None, part="rewind"),
    Row("crowd", "Start of 1,000 Python agents, over that of 10", "x", crowds.start_ratio, None, 20),
    Row("crowd-rss", "Added by 1,000 Python agents", "MB", crowds.added_memory, None, 100),
    Row("mcp", "`send_message` over MCP", "ms", callers.send_to_an_agent, None, 20),
    Row("mcp-new", "`send_message` that creates its agent", "ms", callers.send_to_a_new_agent, None, 20),
    Row("worker", "Worker RSS", "MB", m.worker_rss, None, 25),
    Row("sandbox", "Added to the first tool result by the sandbox", "ms", isolation.sandbox_delay, None, 50),
    Row(
        "docker", "First tool result in a container, over `docker run`", "x", isolation.docker_ratio, None, 1.5, ENGINE
    ),
    Row("lazy", "Started for a reply with no tool", "containers", isolation.containers_for_a_reply, None, 0, ENGINE),
    Row("pod", "First tool result in a pod, over `kubectl run`", "x", pods.start_ratio, None, 1.5, CLUSTER),
    Row("pod-crowd", "The same for 30 at once", "x", pods.crowd_ratio, None, 1.5, CLUSTER),
    Row("pod-start", "Supervisor's CPU to start a pod", "ms", pods.cpu_per_start, None, None, CLUSTER),
    Row("pod-rss", "Supervisor's memory per connected pod", "MB", pods.memory_per_pod, None, None, CLUSTER),
    Row("pod-cpu", "Supervisor's share of a core per quiet pod", "%", pods.cpu_per_pod, None, None, CLUSTER),
    Row("web", "Slowest view of the dashboard, 1,000 agents", "ms", web.slowest_view, None, 1000),
    Row("web-event", "Event to the dashboard's screen, p95", "ms", web.event_latency, None, 200),
    Row("state", "Terminal's change of state to a client, p95", "ms", terminals.state_latency, None, 100),
    Row("quiet", "20 quiet terminals, share of a core", "%", terminals.quiet_cpu, None, 1),
    Row("echo", "Added to an echoed key by `attach`", "ms", terminals.attach_delay, None, 5),
    Row("hook", "One hook", "ms", terminals.hook_time, None, 50),
    Row("flood", "Listing beside 20 flooding terminals, p95", "ms", terminals.listing_under_flood, None, None),
    Row("top", "Slowest view of `roost top`, 1,000 agents", "ms", top.slowest_view, None, 1000),
    Row("top-event", "Event to the screen of `roost top`, p95", "ms", top.event_latency, None, 200),
    Row("top-quiet", "`roost top` while nothing happens, share of a core", "%", top.quiet_cpu, None, 1),
)
