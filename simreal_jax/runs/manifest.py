"""The manifest, which defines a run. It is kept in `run.json`, and again in every checkpoint."""

import dataclasses
import itertools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simreal_jax.config.specs import RunSpec
from simreal_jax.config.stages import stages_of
from simreal_jax.data.dataset import Contents, unmeasured_fields
from simreal_jax.data.statistics import Scale, Statistics
from simreal_jax.errors import UserError, check_format, is_remote
from simreal_jax.runs.environment import Environment

# Earlier formats lack some keys, which then take their defaults. Format 1 has no file checksums.
FORMAT = 5
RESULTS_FORMAT = 1
MANIFEST = "run.json"
METRICS = "metrics.jsonl"
RESULTS = "results.json"


@dataclass(frozen=True)
class Manifest:
    """A run's settings and data. Steps count updates from the start of its first stage."""

    config: RunSpec
    statistics: Statistics
    fields: Mapping[str, tuple[str, ...]]  # by domain
    contents: Contents
    resumed_at: tuple[int, ...] = ()
    environments: tuple[tuple[int, Environment], ...] = ()  # each with the step it began at
    inherited: tuple[str, ...] = ()  # the fields that `init.source` had learned
    inherited_inference: tuple[str, ...] = ()  # the fields that it had learned to infer
    precision: str = ""  # used for the updates, never "auto"; empty if it was not recorded
    kernels: str = "plain"  # used for the latest updates, never "auto"

    def continued_in(self, environment: Environment, step: int) -> "Manifest":
        """This manifest with the environment recorded, if it differs from the previous one."""
        if self.environments and self.environments[-1][1] == environment:
            return self
        return dataclasses.replace(self, environments=(*self.environments, (step, environment)))

    @property
    def stage_ends(self) -> dict[str, int]:
        """The last step of each stage."""
        names, steps, *_ = zip(*stages_of(self.config), strict=True)
        return dict(zip(names, itertools.accumulate(steps), strict=True))

    def stage_at(self, step: int) -> str:
        """The name of the stage that this step belongs to."""
        return next(name for name, end in self.stage_ends.items() if step <= end)

    def learned_fields(self, step: int) -> tuple[str, ...]:
        """The fields that had been trained on by this step, in slot order."""
        seen = {*self.inherited, *(f for d in self._domains_by(step) for f in self.fields[d])}
        return tuple(scale.name for scale in self.statistics.fields if scale.name in seen)

    def inferred_fields(self, step: int) -> tuple[str, ...]:
        """The fields that had been withheld from inputs, yet kept as targets, by this step."""
        taught = self.config.augment.withhold and "sim" in self._domains_by(step)
        withheld = unmeasured_fields(self.fields) if taught else ()
        return tuple(dict.fromkeys([*self.inherited_inference, *withheld]))

    def _domains_by(self, step: int) -> set[str]:
        begun = stages_of(self.config)[: list(self.stage_ends).index(self.stage_at(step)) + 1]
        return {domain for plan in begun for domain in plan.weights}

    def to_json(self) -> dict[str, Any]:
        """The manifest as plain values, with the version of the format."""
        return {"format": FORMAT, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, saved: Mapping[str, Any], path: Path) -> "Manifest":
        """The inverse of `to_json`; `path` is for messages."""
        check_format(saved, FORMAT, path)
        scales = {k: tuple(Scale(**s) for s in v) for k, v in saved["statistics"].items()}
        return cls(
            RunSpec.from_dict(saved["config"]),
            Statistics(**scales),
            {domain: tuple(fields) for domain, fields in saved["fields"].items()},
            saved["contents"],
            tuple(saved["resumed_at"]),
            tuple((step, Environment(**e)) for step, e in saved.get("environments", ())),
            tuple(saved.get("inherited", ())),
            tuple(saved.get("inherited_inference", ())),
            saved.get("precision", ""),
            saved.get("kernels", "plain"),
        )


def read_json(path: Path) -> Any:
    """The content of one of a run's JSON files."""
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). Restore it from a copy.") from None


def write_json(path: Path, content: Any) -> None:
    """Replaces the file in one step, so that a reader never sees half of it."""
    partial = path if is_remote(path) else path.with_suffix(".partial")  # an upload is one step
    partial.write_text(json.dumps(content, indent=2) + "\n")
    if partial != path:
        partial.replace(path)
