"""Forecasts of one test trajectory in each domain, with the truth beside them."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jax import Array

from simreal_jax.classical.baselines import Forecast, persistence
from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import Batch, data_mesh, ordered_batches
from simreal_jax.data.splits import Windows
from simreal_jax.data.store import Trajectory
from simreal_jax.errors import UserError
from simreal_jax.evaluation.rollouts import reach, rolled_out
from simreal_jax.evaluation.run_data import own_dataset
from simreal_jax.evaluation.scoring import forecast_of
from simreal_jax.report.comparison import Comparison, Entry
from simreal_jax.report.records import Run
from simreal_jax.runs.loading import find_weights

_MOST_WINDOWS = 12
_FREE_FRAMES = 256

Fields = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Series:
    """The truth or a forecast of it, by field."""

    windows: Fields  # (N, T, H, W), each block from true input; NaN wherever the truth is
    free: Fields  # (L, H, W), on from the first window's input with no more help

    def frames(self, field: str) -> np.ndarray:
        """(N·T, H, W)."""
        return np.concatenate(self.windows[field])


@dataclass(frozen=True)
class Flow:
    """One domain's sample. The forecasts are each model's first seed, then persistence."""

    domain: str
    info: Trajectory
    starts: Sequence[int]  # the first forecast frame of each window
    shared: Sequence[str]
    truth: Series  # its `free` holds only the frames that were held out
    record: Fields  # (L, H, W), as many true frames as a free run has, held out or not
    forecasts: Mapping[Entry, Series]

    @property
    def models(self) -> dict[Entry, Series]:
        """The forecasts without persistence."""
        return {entry: series for entry, series in self.forecasts.items() if entry.runs}

    @property
    def x(self) -> np.ndarray:
        """(W,), column numbers if the store has no coordinates."""
        return np.array(self.info.x or range(self.info.grid[1]), float)

    @property
    def y(self) -> np.ndarray:
        """(H,), likewise."""
        return np.array(self.info.y or range(self.info.grid[0]), float)

    def upright(self, plane: np.ndarray) -> np.ndarray:
        """(H, W) with x and y rising, whichever way the store has them."""
        return plane[np.ix_(self.y.argsort(), self.x.argsort())]

    @property
    def has_velocity(self) -> bool:
        """Whether there are u and v."""
        return {"u", "v"} <= set(self.shared)

    @property
    def components(self) -> list[str]:
        """The fields of the flow statistics: u and v, or else the first one."""
        return ["u", "v"] if self.has_velocity else [self.shared[0]]


def find_dataset(runs: Sequence[Run], stores: Sequence[str]) -> Dataset:
    """The data that these runs share, from where any of them had it or from one of `stores`."""
    run = runs[0]
    if not run.spec.data.store:
        return own_dataset(run.name, run.manifest)
    for store in filter(None, dict.fromkeys([*(r.spec.data.store for r in runs), *stores])):
        with contextlib.suppress(UserError):  # gone, or another comparison's
            return own_dataset(run.name, run.manifest, store)
    raise UserError(
        f"The data of these runs is no longer at {run.spec.data.store}. Say where it is now with "
        "`simreal report --store DIR`."
    )


def sample_flows(c: Comparison, dataset: Dataset) -> list[Flow]:
    """One for each domain, from the trajectory with the most test windows."""
    models = {model: forecast_of(find_weights(model.runs[0].path)) for model in c.models}
    return [_flow(dataset, domain, {**models, c.baselines[0]: _held}) for domain in c.domains]


def _held(batch: Batch) -> dict[str, Array]:
    """Persistence, without the pass over the training data that would fill its gaps."""
    return {field: persistence(x, np.nan) for field, x in batch.inputs.items()}


def _flow(dataset: Dataset, domain: str, entrants: Mapping[Entry, Forecast]) -> Flow:
    test, store = dataset.windows[domain]["test"], dataset.store
    info = store.info(domain, test.names[np.bincount(test.trajectory).argmax()])
    starts = np.unique(test.only([info.name]).start)
    windows = Windows.listed([(info.name, start) for start in starts], test.task)
    held_out = int(reach(dataset, domain, windows)[0]) * test.frames
    windows = windows.thinned(_MOST_WINDOWS)
    batches = list(ordered_batches(dataset, domain, windows, 1, data_mesh()))

    first = int(starts[0]) + test.frames
    blocks = max(1, min(_FREE_FRAMES, info.frames) // test.frames)
    length = blocks * test.frames
    stop = min(first + length, info.frames)
    record = store.read(domain, info.name, stop - length, stop)
    ahead = {field: a[first - stop + length :][:held_out] for field, a in record.items()}
    truth = Series(_stacked([batch.targets for batch in batches]), ahead)

    forecasts = {}
    for entry, forecast in entrants.items():
        scored = _stacked([forecast(batch) for batch in batches])
        free = _stacked([rolled_out(forecast, batches[0], blocks)])
        forecasts[entry] = Series(
            {f: np.where(np.isnan(truth.windows[f]), np.nan, a) for f, a in scored.items()},
            {f: np.where(np.isnan(record[f]).all(0), np.nan, a[0]) for f, a in free.items()},
        )
    firsts = (windows.start + test.frames).tolist()
    return Flow(domain, info, firsts, dataset.shared_fields, truth, record, forecasts)


def _stacked(batches: Sequence[Mapping]) -> dict[str, np.ndarray]:
    """The one window of each batch; the rest is padding for other devices."""
    return {field: np.stack([np.asarray(b[field])[0] for b in batches]) for field in batches[0]}
