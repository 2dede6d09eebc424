"""Reads a pod's status, and explains it to the user."""

import re
from typing import Any

import msgspec

from roost.core.text import one_line
from roost.runtimes.kubernetes.manifests import CONTAINER, INCARNATION

DELETED = "its pod was deleted"
_NO_IMAGE = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError")
_THROTTLED = re.compile(r"pull QPS exceeded|toomanyrequests|too many requests|rate (limit|exceeded)", re.IGNORECASE)
_BARE_BACK_OFF = re.compile(r'Back-off pulling image "[^"]*"')
_NO_CONTAINER = ("CreateContainerConfigError", "CreateContainerError", "RunContainerError")


def is_throttled(pull_failure: str) -> bool:
    """Whether a pull hit the rate limit of the kubelet or of the registry. If so, the kubelet tries again."""
    return bool(_THROTTLED.search(pull_failure))


class _Detail(msgspec.Struct, rename="camel"):
    """A condition, or the state of a container."""

    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    exit_code: int = 0

    @property
    def summary(self) -> str:
        return one_line(self.message or self.reason, 500)


class _Container(msgspec.Struct):
    name: str
    image: str = ""
    state: dict[str, _Detail] = {}


class _Status(msgspec.Struct, rename="camel"):
    phase: str = "Pending"
    reason: str = ""
    message: str = ""
    conditions: list[_Detail] = []
    init_container_statuses: list[_Container] = []
    container_statuses: list[_Container] = []


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    uid: str = ""
    labels: dict[str, str] = {}
    deletion_timestamp: str | None = None


class _Spec(msgspec.Struct, rename="camel"):
    node_name: str = ""
    readiness_gates: list[Any] = []


class PodState(msgspec.Struct):
    """The parts of a Pod object that Roost reads."""

    metadata: _Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)

    @property
    def incarnation(self) -> str | None:
        return self.metadata.labels.get(INCARNATION)

    @property
    def is_running(self) -> bool:
        return bool(self._worker("running")) and not self.has_ended

    @property
    def has_ended(self) -> bool:
        return bool(self._worker("terminated")) or self.status.phase in ("Succeeded", "Failed")

    @property
    def exit_code(self) -> int | None:
        return ended.exit_code if (ended := self._worker("terminated")) else None

    @property
    def unschedulable(self) -> str | None:
        return found.summary if (found := self._condition("PodScheduled", "False")) else None

    @property
    def node_is_silent(self) -> bool:
        """Whether the control plane has marked the pod unready, although its kubelet last reported it ready."""
        overruled = self._condition("Ready", "False") and self._condition("ContainersReady", "True")
        return bool(overruled and not self.spec.readiness_gates)

    def pull_failure(self) -> str | None:
        """Says why an image was not pulled. It is empty during a back-off, for which older kubelets give no cause."""
        for container in (*self.status.init_container_statuses, *self.status.container_statuses):
            if (waiting := container.state.get("waiting", _Detail())).reason in ("ErrImagePull", "ImagePullBackOff"):
                return "" if _BARE_BACK_OFF.fullmatch(waiting.message) else waiting.message
        return None

    def fault(self) -> str | None:
        """Says what keeps the pod from starting until a person steps in. Check first for a pull that `is_throttled`."""
        for container in (*self.status.init_container_statuses, *self.status.container_statuses):
            waiting = container.state.get("waiting", _Detail())
            if waiting.reason in _NO_IMAGE:
                fix = "push it, or check image and image_pull_secrets under [kubernetes] in config.toml"
                return f"the image {one_line(container.image, 200)} cannot be pulled; {fix}: {waiting.summary}"
            if waiting.reason in _NO_CONTAINER:
                return f"its container cannot be made; check the image and pod_template: {waiting.summary}"
        return None

    def cause_of_end(self, memory_limit: str, *, gone: bool) -> str | None:
        ended, message = self._worker("terminated"), one_line(self.status.message, 500)
        if self.status.reason == "Evicted":
            return f"its pod was evicted: {message}"
        if disruption := self._condition("DisruptionTarget", "True"):
            return f"its pod was evicted: {disruption.summary}"
        if gone or self.metadata.deletion_timestamp:
            return DELETED
        if ended and ended.reason == "OOMKilled":
            return f"its pod ran out of memory; raise memory_limit, which is {memory_limit}"
        if self.status.reason:
            return f"its node ended its pod: {message or self.status.reason}"
        if ended and ended.exit_code:  # 0 is a worker that exited because no supervisor connected
            last_line = one_line(ended.message.strip().rpartition("\n")[2], 400)
            return f"its pod ended with code {ended.exit_code}" + (f": {last_line}" if last_line else "")
        return "an init container of its pod failed; check pod_template" if self.has_ended and not ended else None

    def _worker(self, state: str) -> _Detail | None:
        return next((each.state.get(state) for each in self.status.container_statuses if each.name == CONTAINER), None)

    def _condition(self, kind: str, status: str) -> _Detail | None:
        return next((each for each in self.status.conditions if (each.type, each.status) == (kind, status)), None)
