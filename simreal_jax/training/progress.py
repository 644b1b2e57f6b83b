"""Reporting on updates as they finish, while the device works on later ones."""

import collections
import contextlib
import math
import sys
import time
from collections.abc import Iterator

import jax
from tqdm import tqdm

from simreal_jax.config.stages import Stage
from simreal_jax.errors import UserError
from simreal_jax.parallel import hosts
from simreal_jax.training.logs import Log
from simreal_jax.training.step import Losses

_MOST_AHEAD = 4  # calls queued on the device; each holds its batches in memory


class Progress:
    """One stage's progress bar, and its log of losses and speed. An update takes `flops`."""

    def __init__(self, stage: Stage, done: int, log: Log, flops: float) -> None:
        self._stage, self._log, self._flops = stage, log, flops
        self._queued: collections.deque[tuple[range, Losses, bool]] = collections.deque()
        self._since: tuple[int, float] | None = None  # the step and time that speed counts from
        self._waited = 0.0
        self._speed = self._validation = ""
        self._bar = tqdm(
            desc=stage.name,
            total=stage.steps,
            initial=done,
            unit="update",
            miniters=1,
            dynamic_ncols=True,
            mininterval=0.2 if sys.stderr.isatty() else 15,
            disable=not hosts.is_first(),
        )

    def queued(self, steps: range, losses: Losses, report: bool) -> None:
        """Notes updates that were just dispatched, and reads only those well behind them."""
        self._queued.append((steps, losses, report))
        while self._queued and (
            len(self._queued) > _MOST_AHEAD
            or self._since is None
            or jax.tree.leaves(self._queued[0][1])[0].is_ready()
        ):
            self._finish_one()

    @contextlib.contextmanager
    def reading(self) -> Iterator[None]:
        """Counts its time as spent waiting for data."""
        start = time.perf_counter()
        yield
        self._waited += time.perf_counter() - start

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Waits for every dispatched update, and then leaves its time out of the speed."""
        while self._queued:
            self._finish_one()
        start = time.perf_counter()
        yield
        if self._since:
            self._since = self._since[0], self._since[1] + time.perf_counter() - start

    def validated(self, step: int, values: dict[str, float]) -> None:
        """Logs validation scores. The bar shows the balanced RMSE, or that of the only domain."""
        self._log.write(step, self._stage.name, values)
        shown = [v for name, v in values.items() if name.count("/") == 2 and name.endswith("/rmse")]
        self._validation = f", val rmse {shown[-1]:.3g}" if shown else ""

    def close(self) -> None:
        """Ends the bar's line."""
        self._bar.close()

    def _finish_one(self) -> None:
        steps, losses, report = self._queued.popleft()
        step, averages = steps[-1], jax.device_get(losses)
        means = {d: float(averages[d].total / averages[d].count) for d in self._stage.weights}
        for domain, mean in means.items():
            if not math.isfinite(mean):
                raise UserError(
                    f"The {domain} loss is {mean} at step {step}. Lower config.learning_rate, "
                    "or look for huge values in the data."
                )
        speed = self._lap(step) if report or self._since is None else {}
        if report:
            values = {f"loss/{domain}": mean for domain, mean in means.items()}
            if cosine := averages.get("cosine"):
                values["gradient_cosine"] = float(cosine.total / cosine.count)
            self._log.write(step, self._stage.name, values | speed)
        text = ", ".join(f"{domain} {mean:.3g}" for domain, mean in means.items())
        self._bar.set_postfix_str(f"loss {text}{self._validation}{self._speed}", refresh=False)
        self._bar.update(len(steps))

    def _lap(self, step: int) -> dict[str, float]:
        """The speed since the last lap. The first update, which warms up, has none."""
        before, waited, now = self._since, self._waited, time.perf_counter()
        self._since, self._waited = (step, now), 0.0
        if before is None:
            return {}
        rate = (step - before[0]) / (now - before[1])
        self._speed = f", {rate * self._flops / 1e12:.3g} TFLOP/s"
        return {
            "updates_per_second": rate,
            "tflops": rate * self._flops / 1e12,
            "data_wait_share": waited / (now - before[1]),
        }
