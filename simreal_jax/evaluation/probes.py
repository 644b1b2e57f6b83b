"""The positions of RealPDEBench's probes in the wake of a body."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass

from simreal_jax.data.store import Store
from simreal_jax.errors import UserError
from simreal_jax.sources.realpdebench.catalogue import SCENARIOS

_COUNT = 9 * 4

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Probes:
    """There is a probe at every crossing of these grid rows and columns."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.rows) * len(self.columns)


def place_probes(body: Mapping[str, float], grid: tuple[int, ...], owner: str) -> Probes:
    """The probes that lie inside the grid of `owner`. It warns if any lie outside.

    `body` has the size `d` and the centre `cx`, `cy` in grid points, before any `stride`.
    """
    body = {"stride": 1, **body}
    if body.keys() != {"d", "cx", "cy", "stride"} or not min(body["d"], body["stride"]) > 0:
        raise UserError(
            "`probes` needs a size d above 0, a centre cx and cy, and optionally a stride, all in "
            f"grid points. It is {body}."
        )
    height, width = grid

    def column(sizes: float) -> int:
        return int((body["cx"] + sizes * body["d"]) / body["stride"])

    rows = (int(body["cy"] / body["stride"]) + j * min(2, height // 10) for j in range(-4, 5))
    columns = map(column, (1, 2, 3, 4) if column(2) < width else (1, 1.5, 2, 2.5))
    probes = Probes(
        tuple(i for i in rows if 0 <= i < height), tuple(i for i in columns if 0 <= i < width)
    )
    if outside := _COUNT - len(probes):
        where = f"the {height}×{width} grid of {owner}"
        effect = "mvpe uses only the others" if probes else "there is no mvpe"
        _log.warning("%d of the %d probes fall outside %s, so %s.", outside, _COUNT, where, effect)
    return probes


def benchmark_probes(store: Store, domain: str) -> Probes | None:
    """The probes of the store's RealPDEBench scenario, or None if it has none."""
    if not (body := store.benchmark.get("probes")):
        return None
    # The body is given on the measurements' grid. The default strides put both domains on it.
    usual, stride = SCENARIOS[store.benchmark["scenario"]], store.benchmark["strides"][domain]
    if domain == "sim":
        stride *= usual.exp_stride / usual.sim_stride
    grid = store.info(domain, store.names(domain)[0]).grid
    return place_probes({**body, "stride": stride}, grid, domain)
