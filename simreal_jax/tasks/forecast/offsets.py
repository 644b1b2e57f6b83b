"""Fields whose zero is arbitrary, such as an absolute pressure.

RealPDEBench's augmentation masks a field to zero, and its noise grows with the distance from zero.
Such a field would then dominate the loss, so the augmentation measures it from its mean instead.
"""

import dataclasses
import logging
from collections.abc import Iterator

from simreal_jax.config.presets import PAPER_SCENARIOS
from simreal_jax.config.stages import stages_of
from simreal_jax.data.dataset import unmeasured_fields
from simreal_jax.data.outliers import VELOCITIES
from simreal_jax.data.statistics import Scale
from simreal_jax.runs.manifest import Manifest

_FAR_FROM_ZERO = 30  # standard deviations

_log = logging.getLogger(__name__)


def with_origins(manifest: Manifest) -> Manifest:
    """Records the fields that are augmented about their mean. A velocity's noise stays as it is."""
    spec, unmeasured, origins = manifest.config, unmeasured_fields(manifest.fields), []
    if not any("sim" in stage.weights for stage in stages_of(spec)):
        return manifest
    for scale in _far_from_zero(manifest):
        if scale.name in unmeasured and spec.data.zero_fill:
            continue  # the masks must match the zeros of the experiment
        is_masked = scale.name in unmeasured and spec.augment.mask_probability
        if is_masked or (spec.augment.noise and scale.name not in VELOCITIES):
            origins.append((scale.name, scale.mean))
            _log.info("%s, so its masks and noise are relative to that mean.", _distance(scale))
    statistics = dataclasses.replace(manifest.statistics, origins=tuple(origins))
    return dataclasses.replace(manifest, statistics=statistics)


def zero_fill_faults(manifest: Manifest) -> Iterator[str]:
    """A message for each such field that `data.zero_fill` would set to zero."""
    for scale in _far_from_zero(manifest):
        if manifest.config.data.zero_fill and scale.name in unmeasured_fields(manifest.fields):
            yield (
                f"{_distance(scale)}, so the zeros that stand for it in the experiment would "
                "dominate the loss. Leave out config.data.zero_fill."
            )


def _far_from_zero(manifest: Manifest) -> list[Scale]:
    """The paper's own scenarios are trained as the paper trained them."""
    if manifest.config.scenario in PAPER_SCENARIOS:
        return []
    simulated = (s for s in manifest.statistics.fields if s.name in manifest.fields.get("sim", ()))
    return [scale for scale in simulated if abs(scale.mean) > _FAR_FROM_ZERO * scale.std]


def _distance(scale: Scale) -> str:
    return f"The mean of {scale.name} is {abs(scale.mean) / scale.std:,.0f} deviations from zero"
