"""Where RealPDEBench's probes stand in the wake of a body."""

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
    """A probe stands wherever one of the rows meets one of the columns."""

    rows: tuple[int, ...]
    columns: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.rows) * len(self.columns)


def place_probes(body: Mapping[str, float], grid: tuple[int, ...], owner: str) -> Probes:
    """Those that lie inside the grid (H, W), with a warning if others do not.

    `body` has its size `d` and centre `cx`, `cy` in points, of which the grid keeps every `stride`.
    """
    body = {"stride": 1, **body}
    if body.keys() != {"d", "cx", "cy", "stride"} or not min(body["d"], body["stride"]) > 0:
        raise UserError(
            f"Expected probes with a size d above 0, a centre cx and cy, and perhaps a stride, "
            f"in grid points, and got {body}."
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
        _log.warning(
            "%d of the %d probes fall outside the %d×%d grid of %s, so %s.",
            *(outside, _COUNT, height, width, owner),
            "mvpe is over the others" if probes else "there is no mvpe",
        )
    return probes


def benchmark_probes(store: Store, domain: str) -> Probes | None:
    """The probes of a RealPDEBench scenario that has any."""
    if not (body := store.benchmark.get("probes")):
        return None
    # The body is given on the measurements' grid, which the default strides bring both domains to.
    usual, stride = SCENARIOS[store.benchmark["scenario"]], store.benchmark["strides"][domain]
    if domain == "sim":
        stride *= usual.exp_stride / usual.sim_stride
    grid = store.info(domain, store.names(domain)[0]).grid
    return place_probes({**body, "stride": stride}, grid, domain)
