"""Everything that a run fits without gradients, and how it is kept in an .npz file."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simreal_jax.data.json_files import parsed
from simreal_jax.data.statistics import Statistics

PREFIX = "fitted/"  # of its entries in the file


@dataclass(frozen=True)
class Fitted:
    """The run's task fills and reads the last two, which hold only plain values and arrays."""

    statistics: Statistics  # the scales
    baselines: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # by domain
    intervals: tuple[Any, ...] = ()  # empty until the weights have been calibrated

    def without_intervals(self) -> "Fitted":
        """What still holds when the weights or the data change."""
        return dataclasses.replace(self, intervals=())

    def to_entries(self) -> dict[str, Any]:
        """The entries of an .npz file: a JSON text, and the arrays that it refers to by name."""
        arrays: dict[str, Any] = {}

        def named(array: Any) -> dict[str, str]:
            arrays[name := f"{PREFIX}{len(arrays)}"] = np.asarray(array)
            return {"$array": name}

        content = vars(self) | {"statistics": dataclasses.asdict(self.statistics)}
        return {f"{PREFIX}about": json.dumps(content, default=named), **arrays}

    @classmethod
    def from_entries(cls, saved: Mapping[str, Any], path: Path) -> "Fitted":
        """The inverse of `to_entries`; `path` is for messages."""
        content = json.loads(
            str(saved[f"{PREFIX}about"]),
            object_hook=lambda entry: saved[entry["$array"]] if "$array" in entry else entry,
        )
        return parsed(cls, content, path)
