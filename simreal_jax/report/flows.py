"""Forecasts of one test trajectory in each domain, with the truth beside them."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import xarray
from jax import Array
from jaxtyping import Float

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.flow_units import FlowUnits
from simreal_jax.data.pipeline import Batch, data_mesh, ordered_batches
from simreal_jax.data.record import Record
from simreal_jax.data.splits import Windows
from simreal_jax.data.store import Trajectory
from simreal_jax.errors import UserError
from simreal_jax.evaluation.flow_statistics import Frames, Plane, measure
from simreal_jax.evaluation.rollouts import reach
from simreal_jax.models.baselines.methods import persistence
from simreal_jax.models.model import Predict
from simreal_jax.models.rollouts import rolled_out
from simreal_jax.report.comparison import Comparison, Entry
from simreal_jax.report.records import Run
from simreal_jax.tasks.loading import load_weights
from simreal_jax.tasks.run_data import own_dataset

_MOST_WINDOWS = 12
_FREE_FRAMES = 256

Fields = Mapping[str, Float[np.ndarray, "window time y x"]]


@dataclass(frozen=True)
class Series:
    """The truth or a forecast of it, by field."""

    windows: Fields  # each forecast from true input frames; NaN wherever the truth is NaN
    free: Mapping[str, Frames]  # a rollout from the first window's input

    def frames(self, field: str) -> Frames:
        """The frames of all windows, one after another."""
        return np.concatenate(self.windows[field])


@dataclass(frozen=True)
class Flow:
    """A test trajectory of one domain, forecast by each model's first seed and by persistence."""

    domain: str
    info: Trajectory
    starts: Sequence[int]  # the first forecast frame of each window
    shared: Sequence[str]
    truth: Series  # its `free` holds only the frames that were held out
    record: Mapping[str, Frames]  # as many true frames as a rollout has, held out or not
    forecasts: Mapping[Entry, Series]
    source: Record | None = None  # all frames of the `components`

    @functools.cached_property
    def whole(self) -> xarray.Dataset:
        """The statistics of the whole recording."""
        assert self.source
        return measure(self.source).dataset

    @property
    def units(self) -> FlowUnits:
        return FlowUnits(self.info)

    @property
    def models(self) -> dict[Entry, Series]:
        """The forecasts without persistence."""
        return {entry: series for entry, series in self.forecasts.items() if entry.runs}

    @property
    def x(self) -> Float[np.ndarray, " x"]:
        """The x coordinates, or column numbers if the store has none."""
        return np.array(self.info.x or range(self.info.grid[1]), float)

    @property
    def y(self) -> Float[np.ndarray, " y"]:
        """The y coordinates, or row numbers if the store has none."""
        return np.array(self.info.y or range(self.info.grid[0]), float)

    def upright(self, plane: Plane) -> Plane:
        """The plane with x and y increasing, whatever their order in the store."""
        return plane[np.ix_(self.y.argsort(), self.x.argsort())]

    @property
    def has_velocity(self) -> bool:
        return {"u", "v"} <= set(self.shared)

    @property
    def components(self) -> list[str]:
        """The fields of the flow statistics: u and v, or else the first one."""
        return ["u", "v"] if self.has_velocity else [self.shared[0]]


def find_dataset(runs: Sequence[Run], stores: Sequence[str]) -> Dataset:
    """The data of these runs. It looks in each run's own store, and then in `stores`."""
    run = runs[0]
    if not run.spec.data.store:
        return own_dataset(run.name, run.manifest)
    for store in filter(None, dict.fromkeys([*(r.spec.data.store for r in runs), *stores])):
        with contextlib.suppress(UserError):  # this store is gone, or holds other data
            return own_dataset(run.name, run.manifest, store)
    raise UserError(
        f"The data of these runs is no longer at {run.spec.data.store}. Say where it is now with "
        "`simreal report --store DIR`."
    )


def sample_flows(c: Comparison, dataset: Dataset) -> list[Flow]:
    """A flow for each domain, from the trajectory with the most test windows."""
    weights = {model: load_weights(model.runs[0].path) for model in c.models}
    models = {model: model.runs[0].task.predictor(each) for model, each in weights.items()}
    if held := c.only("persistence"):
        models[held] = _held
    return [_flow(dataset, domain, models) for domain in c.domains]


def _held(batch: Batch) -> dict[str, Array]:
    """Persistence, without the pass over the training data that would fill its gaps."""
    return persistence(dict.fromkeys(batch.inputs, np.nan), batch)


def _flow(dataset: Dataset, domain: str, entrants: Mapping[Entry, Predict]) -> Flow:
    test, store = dataset.windows[domain]["test"], dataset.store
    info = store.info(domain, test.names[np.bincount(test.trajectory).argmax()])
    starts = np.unique(test.only([info.name]).start)
    windows = Windows.listed([(info.name, start) for start in starts], test.framing)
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
    flow = Flow(domain, info, firsts, dataset.shared_fields, truth, record, forecasts)
    source = Record.of_store(store, domain, {info.name: range(info.frames)}, flow.components)
    return dataclasses.replace(flow, source=source)


def _stacked(batches: Sequence[Mapping]) -> dict[str, np.ndarray]:
    """Stacks the first window of each batch. The others are only padding for other devices."""
    return {field: np.stack([np.asarray(b[field])[0] for b in batches]) for field in batches[0]}
