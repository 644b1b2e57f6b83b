"""Forecasting with one of a run's fitted baselines, in place of its network."""

from collections.abc import Callable, Collection, Sequence

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import Fields
from simreal_jax.errors import UserError, listing, unknown
from simreal_jax.models.baselines.methods import METHODS


def baseline_step(
    method: str,
    dataset: Dataset,
    fields: Collection[str],
    grid: tuple[int, ...],
    likely: Sequence[str],
) -> tuple[Callable[[Fields], Fields], str]:
    """Fits the method to the first `likely` domain that suits. Returns its step and the domain."""
    if method not in METHODS:
        raise unknown("method", method, ["network", *METHODS])
    suited = [
        domain
        for domain, known in dataset.fields.items()
        if dataset.grid(domain) == grid and {*fields} <= {*known}
    ]
    if not suited:
        kinds = (f"{listing(f)} on {dataset.grid(d)} in {d}" for d, f in dataset.fields.items())
        raise UserError(
            f"The {method} baseline has a mean field, so it needs the view and grid of its "
            f"data: {'; '.join(kinds)}. The input has {listing(fields)} on {grid}. Read it with "
            "`grid='exp'` and `store='DIR'`, or leave out `method`."
        )
    domain = next((d for d in likely if d in suited), suited[-1])
    arrays = METHODS[method].fit(dataset, domain, [*fields]).arrays
    return lambda block: METHODS[method].forecast(arrays, block), domain
