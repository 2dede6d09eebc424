"""The home's records of pods and volumes. Each is written before its object is made, and removed after it is gone.

Their field names are stored. These functions block.
"""

from pathlib import Path
from typing import Generic, TypeVar

import msgspec

from roost.core.errors import BlockedError
from roost.home.layout import file_error
from roost.home.ownership import agents_in
from roost.runtimes.kubernetes.kubeconfig import ClusterTarget
from roost.system.disk import write_whole


class VolumeRecord(msgspec.Struct, frozen=True):
    """Records where an agent's volume is. Whatever the config or the kubeconfig say later, its pods go there."""

    place: ClusterTarget
    home: str
    maker: str  # the claim has this label if it was made for this record
    uid: str | None = None  # of the claim, once it may hold work


class PodRecord(msgspec.Struct, frozen=True):
    """Records a pod that may exist."""

    place: ClusterTarget
    home: str
    incarnation: str
    memory_limit: str


R = TypeVar("R", VolumeRecord, PodRecord)


class Records(Generic[R]):
    """A directory of records of one type, with a file for each agent."""

    def __init__(self, home: str, directory: str, suffix: str, shape: type[R]) -> None:
        self._home = home
        self._directory = Path(directory)
        self._suffix = suffix
        self._shape: type[R] = shape

    def path(self, agent_id: str) -> Path:
        return self._directory / f"{agent_id}{self._suffix}"

    def agents(self) -> list[str]:
        return agents_in(str(self._directory), self._suffix)

    def read(self, agent_id: str) -> R | None:
        try:
            return msgspec.json.decode(self.path(agent_id).read_bytes(), type=self._shape)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, msgspec.DecodeError) as error:
            raise BlockedError(f"cannot read {self.path(agent_id)}: {error}; restore it, or remove it") from None

    def is_a_copy(self, agent_id: str, record: R) -> bool:
        """Whether the record was copied from a home that still has it, and owns the object.

        A moved home keeps its own.
        """
        return record.home != self._home and Path(record.home, self.path(agent_id).relative_to(self._home)).exists()

    def write(self, agent_id: str, record: R) -> None:
        try:
            self._directory.mkdir(mode=0o700, exist_ok=True)
            write_whole(self.path(agent_id), msgspec.json.encode(record), synced=True)
        except OSError as error:
            raise file_error(error, "start a pod", "run `roost doctor`") from None

    def update(self, agent_id: str, record: R) -> None:
        if record != self.read(agent_id):
            self.write(agent_id, record)

    def remove(self, agent_id: str) -> None:
        self.path(agent_id).unlink(missing_ok=True)
