"""Describing one recording: its statistics, without the values that were never measured."""

import contextlib
import dataclasses
import logging
import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray

from simreal_jax.data.conditions import spacing
from simreal_jax.data.record import Block, Record
from simreal_jax.data.screen import Screen
from simreal_jax.evaluation.flow_statistics import FlowStatistics, measure, variable
from simreal_jax.piv.checks import AS_GIVEN, Verdict, check_components
from simreal_jax.piv.cleaning import Sample, fit_cleaner
from simreal_jax.piv.clusters import Outliers
from simreal_jax.sources.recordings import opened
from simreal_jax.threads import one_blas_thread
from simreal_jax.waiting import progress

Source = xarray.Dataset | str | os.PathLike[str]

MODES = 6
_SAMPLE_POINTS, _FEWEST_FRAMES = 2**19, 12
# The median test allows this many times its usual tolerance, so that it never trims plain noise.
_LENIENCE = 2

_log = logging.getLogger(__name__)


def describe(
    source: Source, *, stride: int = 1, force: bool = False, **options: Any
) -> xarray.Dataset:
    """The mean flow, Reynolds stresses, spectra and POD modes of a path or a Dataset.

    The `options` are those of `read`. `force` takes every value and sign as it is.
    `docs/comparing.md` lists the variables.
    """
    with records(source, stride, **options) as record:
        return Description.of(record, force=force).dataset


@contextlib.contextmanager
def records(source: Source, stride: int = 1, **options: Any) -> Iterator[Record]:
    """Opens the velocity of one recording."""
    with one_blas_thread(), opened(source, **options) as recording:
        yield Record.of_recording(recording, stride)


@dataclass(frozen=True)
class Description:
    """The statistics of a record, and what was done to its values."""

    statistics: FlowStatistics  # its record reads the values that count
    noise: dict[str, float]  # the RMS value in each field, if it could be estimated
    notes: tuple[str, ...]
    doubt: str  # why the signs or the order of u and v are not to be trusted

    @classmethod
    def of(
        cls,
        record: Record,
        is_measured: bool = True,
        force: bool = False,
        modes: int = MODES,
        checked: bool = True,
    ) -> "Description":
        """In a simulation, zeros and peaks are real. Unless `checked`, signs stay as they are."""
        with progress(doing=f"Checking {record.name}"):
            reader = _Reader(record, is_measured, force, checked)
        found = measure(dataclasses.replace(record, read=reader.read), modes)
        notes = reader.notes(found.dataset.frames * int((found.dataset.valid > 0).sum()))
        for note in notes:
            _log.info("%s", note)
        return cls(found, reader.noise, notes, reader.doubt)

    @property
    def dataset(self) -> xarray.Dataset:
        """All that is known to be right."""
        found = self.statistics.dataset.assign_attrs(source=self.statistics.record.name)
        for name, size in self.noise.items():
            found[f"{name}_noise"] = variable(
                (), size, found[f"{name}_mean"].attrs.get("units", "")
            )
        if self.doubt:
            found = found.drop_vars(["uv", "vorticity_mean"], errors="ignore")
        return found.assign_attrs(input=" ".join(self.notes))


class _Reader:
    """Makes masks and wrong vectors invalid, and corrects the components if the flow proves how."""

    def __init__(self, record: Record, is_measured: bool, force: bool, checked: bool) -> None:
        self._record, self._is_measured, self._force = record, is_measured, force
        self._screen, self._wrong = Screen(), dict[tuple[int, int], int]()
        self._outliers: Outliers | None = None
        self._verdict: Verdict | None = None
        self.noise, self.doubt = dict[str, float](), ""
        if not np.isfinite(sample := self._sample()).all(0).any():
            return
        sample = np.where(np.isfinite(sample).all(0), sample, np.nan)
        if is_measured and not force:
            limits = Screen.of([dict(zip(record.fields, sample, strict=True))]).limits
            self._screen = dataclasses.replace(self._screen, limits=limits)
        if is_measured and min(record.grid) > 2:
            known = Sample.of([sample])
            if known.fluid.any() and (noise := fit_cleaner(known).noise) is not None:
                self.noise = dict(zip(record.fields, map(float, noise), strict=True))
            tolerance = _LENIENCE * known.outliers.tolerance
            self._outliers = None if force else known.outliers._replace(tolerance=tolerance)
        if checked and not force:
            steps = spacing(*record.axes, {}, {}) if record.has_coordinates else None
            verdict = check_components(dict(zip(record.fields, sample, strict=True)), steps)
            is_sound = verdict.reading in ("", AS_GIVEN) and not verdict.refusal
            if not is_sound:
                self.doubt = verdict.finding if verdict.refusal or verdict.is_mirrored else ""
                self._verdict = None if self.doubt else verdict

    def read(self, number: int, start: int, stop: int) -> Block:
        block = self._screened(number, start, stop)
        if self._outliers:
            wrong = self._outliers.wrong(np.where(np.isfinite(block).all(0), block, np.nan))
            block, self._wrong[number, start] = np.where(wrong, np.nan, block), int(wrong.sum())
        if self._verdict:
            fields = self._verdict.corrected(dict(zip(self._record.fields, block, strict=True)))
            block = np.stack([*fields.values()])
        return block

    def notes(self, vectors: int) -> tuple[str, ...]:
        """What has been done so far."""
        notes = [f"These values are not measurements: {self._screen}."] * bool(self._screen)
        if wrong := sum(self._wrong.values()):
            share = f"{100 * wrong / vectors:.2g}%"
            notes.append(f"{wrong:,} vector(s), or {share}, are spurious and are left out.")
        if self.doubt:
            notes.append(f"The vorticity and uv are withheld. {self.doubt}")
        return *notes, *(self._verdict.corrections if self._verdict else ())

    def _screened(self, number: int, start: int, stop: int) -> Block:
        block = self._record.read(number, start, stop)
        if np.isinf(block).any():
            block = np.where(np.isinf(block), np.nan, block)
        if self._force:
            return block
        fields = dict(zip(self._record.fields, block, strict=True))
        self._screen = self._screen.with_masks_of(fields, zeros=self._is_measured)
        return np.stack([*self._screen(fields).values()])

    def _sample(self) -> Block:
        """Consecutive frames from the middle of the longest stretch."""
        lengths = self._record.lengths
        number, count = int(np.argmax(lengths)), _SAMPLE_POINTS // math.prod(self._record.grid)
        count = min(lengths[number], max(count, _FEWEST_FRAMES))
        return self._screened(number, start := (lengths[number] - count) // 2, start + count)
