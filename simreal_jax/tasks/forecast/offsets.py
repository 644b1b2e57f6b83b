"""Fields whose zero is arbitrary, such as an absolute pressure.

RealPDEBench's augmentation masks a field to zero, and its noise grows with the distance from zero.
Such a field would then dominate the loss, so the augmentation measures it from its mean instead.
"""

import logging
from collections.abc import Iterator, Mapping

from simreal_jax.config.presets import PAPER_SCENARIOS
from simreal_jax.config.specs import RunSpec
from simreal_jax.config.stages import stages_of
from simreal_jax.data.dataset import unmeasured_fields
from simreal_jax.data.outliers import VELOCITIES
from simreal_jax.data.statistics import Scale, Statistics

_FAR_FROM_ZERO = 30  # standard deviations

_log = logging.getLogger(__name__)


def origins(
    spec: RunSpec, statistics: Statistics, fields: Mapping[str, tuple[str, ...]]
) -> tuple[tuple[str, float], ...]:
    """The means that fields are augmented about. A velocity's noise stays as it is."""
    unmeasured, found = unmeasured_fields(fields), []
    if not any("sim" in stage.weights for stage in stages_of(spec)):
        return ()
    for scale in _far_from_zero(spec, statistics, fields["sim"]):
        if scale.name in unmeasured and spec.data.zero_fill:
            continue  # the masks must match the zeros of the experiment
        is_masked = scale.name in unmeasured and spec.augment.mask_probability
        if is_masked or (spec.augment.noise and scale.name not in VELOCITIES):
            found.append((scale.name, scale.mean))
            _log.info("%s, so its masks and noise are relative to that mean.", _distance(scale))
    return tuple(found)


def zero_fill_faults(
    spec: RunSpec, statistics: Statistics, fields: Mapping[str, tuple[str, ...]]
) -> Iterator[str]:
    """A message for each such field that `data.zero_fill` would set to zero."""
    if spec.data.zero_fill:
        for scale in _far_from_zero(spec, statistics, unmeasured_fields(fields)):
            yield (
                f"{_distance(scale)}, so the zeros that stand for it in the experiment would "
                "dominate the loss. Leave out config.data.zero_fill."
            )


def _far_from_zero(spec: RunSpec, statistics: Statistics, names: tuple[str, ...]) -> list[Scale]:
    """The paper's own scenarios are trained as the paper trained them."""
    if spec.scenario in PAPER_SCENARIOS:
        return []
    named = (scale for scale in statistics.fields if scale.name in names)
    return [scale for scale in named if abs(scale.mean) > _FAR_FROM_ZERO * scale.std]


def _distance(scale: Scale) -> str:
    return f"The mean of {scale.name} is {abs(scale.mean) / scale.std:,.0f} deviations from zero"
