"""Ending the processes of a session never ends a stranger's."""

import os
import subprocess
import time

from roost.worker.sessions import recorded


def test_a_session_whose_id_has_gone_to_a_stranger_is_left_alone(tmp_path):
    record = tmp_path / "sessions"
    with subprocess.Popen(["sleep", "600"], start_new_session=True) as process:
        try:
            record.write_text(str(process.pid))
            assert recorded(record) == {process.pid}
            os.utime(record, (time.time() - 60,) * 2)
            assert recorded(record) == set()
        finally:
            process.kill()
