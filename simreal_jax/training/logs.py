"""A run's numbers over time, in `metrics.jsonl` and for TensorBoard."""

import json
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from simreal_jax.errors import is_remote
from simreal_jax.parallel import hosts
from simreal_jax.runs.curves import logged_rows
from simreal_jax.runs.manifest import METRICS
from simreal_jax.runs.workdir import TENSORBOARD


class Log:
    """Writes into a local `folder` at once, so that a full disk is an error here and now."""

    def __init__(self, folder: Path, step: int, copy_to: Path | None) -> None:
        """Continues after `step`, dropping what an interrupted run wrote beyond it."""
        self.tensorboard, self._folder, self._copy_to = folder / TENSORBOARD, folder, copy_to
        kept = [line for line, row in logged_rows(folder / METRICS) if row["step"] <= step]
        with (folder / METRICS).open("ab") as file:
            file.truncate(sum(len(line) + 1 for line in kept))
        self.tensorboard.mkdir(exist_ok=True)
        self._events = RecordWriter(
            str(self.tensorboard / f"events.out.tfevents.{time.time():.6f}")
        )
        self._event(0, file_version="brain.Event:2")
        self._event(step + 1, session_log=SessionLog(status=SessionLog.START))

    def write(self, step: int, stage: str, values: Mapping[str, float]) -> None:
        """Adds numbers by name."""
        with (self._folder / METRICS).open("a") as file:
            file.write(json.dumps({"step": step, "stage": stage, **values}) + "\n")
        scalars = [Summary.Value(tag=name, simple_value=value) for name, value in values.items()]
        self._event(step, summary=Summary(value=scalars))

    def publish(self) -> None:
        """Copies the logs of a remote run to it: an object store cannot append."""
        if not self._copy_to:
            return
        for file in self._folder.rglob("*"):
            if file.is_file():
                copy = self._copy_to / file.relative_to(self._folder)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(file.read_bytes())

    def close(self) -> None:
        """Ends the logs."""
        self._events.close()
        self.publish()

    def _event(self, step: int, **content: object) -> None:
        self._events.write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
        self._events.flush()


@contextmanager
def open_log(run: Path, step: int) -> Iterator[Log]:
    """The run's log in the first process, and one that is thrown away in the others."""
    with tempfile.TemporaryDirectory() as scratch:
        if not hosts.is_first():
            log = Log(Path(scratch), step, None)
        elif is_remote(run):
            if (run / METRICS).exists():
                Path(scratch, METRICS).write_bytes((run / METRICS).read_bytes())
            log = Log(Path(scratch), step, run)
        else:
            log = Log(run, step, None)
        try:
            yield log
        finally:
            log.close()
