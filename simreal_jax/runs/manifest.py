"""The manifest, which defines a run. It is kept in `run.json`, and again in every checkpoint."""

import dataclasses
import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from simreal_jax.config.specs import RunSpec
from simreal_jax.config.stages import stages_of
from simreal_jax.data.conditions import Conditions
from simreal_jax.data.dataset import Contents, unmeasured_fields
from simreal_jax.data.json_files import check_format, damaged, parsed, read_json
from simreal_jax.data.store import Corrections
from simreal_jax.errors import UserError
from simreal_jax.runs import upgrade
from simreal_jax.runs.environment import Environment

FORMAT = 9
RESULTS_FORMAT = 2
MANIFEST = "run.json"
METRICS = "metrics.jsonl"
RESULTS = "results.json"


@dataclass(frozen=True)
class Manifest:
    """A run's settings and data. Steps count updates from the start of its first stage."""

    config: RunSpec
    fields: Mapping[str, tuple[str, ...]]  # by domain
    contents: Contents
    resumed_at: tuple[int, ...] = ()
    environments: tuple[tuple[int, Environment], ...] = ()  # each with the step it began at
    inherited: tuple[str, ...] = ()  # the fields that `init.source` had learned
    inherited_inference: tuple[str, ...] = ()  # the fields that it had learned to infer
    precision: str = ""  # used for the updates, never "auto"; empty before the first one
    kernels: str = "plain"  # used for the latest updates, never "auto"
    conditions: Mapping[str, Conditions] = dataclasses.field(default_factory=dict)  # by domain
    corrections: Corrections = dataclasses.field(default_factory=dict)  # how it sees its store
    accepted: tuple[str, ...] = ()  # the faults of its data that `force` let pass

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

    def learned_fields(self, step: int) -> set[str]:
        """The fields that had been trained on by this step."""
        return {*self.inherited, *(f for d in self.domains_by(step) for f in self.fields[d])}

    def inferred_fields(self, step: int) -> tuple[str, ...]:
        """The fields that had been withheld from inputs, yet kept as targets, by this step."""
        taught = self.config.augment.withhold and "sim" in self.domains_by(step)
        withheld = unmeasured_fields(self.fields) if taught else ()
        return tuple(dict.fromkeys([*self.inherited_inference, *withheld]))

    def domains_by(self, step: int) -> set[str]:
        """The domains that had been trained on by this step."""
        begun = stages_of(self.config)[: list(self.stage_ends).index(self.stage_at(step)) + 1]
        return {domain for plan in begun for domain in plan.weights}

    def to_json(self) -> dict[str, Any]:
        """The manifest as plain values, with the version of the format."""
        return {"format": FORMAT, **dataclasses.asdict(self)}

    @classmethod
    def from_json(cls, saved: Any, path: Path) -> "Manifest":
        """The inverse of `to_json`; `path` is for messages."""
        check_format(saved, FORMAT, path)
        try:
            saved = upgrade.manifest(saved)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise damaged(path, repr(error)) from None
        manifest = parsed(cls, saved, path)
        try:
            domains = {domain for stage in stages_of(manifest.config) for domain in stage.weights}
        except (KeyError, UserError) as error:
            raise damaged(path, f"its stages cannot be read: {error}") from None
        if not domains <= manifest.fields.keys():
            raise damaged(path, "it lacks the fields of the run")
        return manifest

    @classmethod
    def read(cls, run: Path) -> "Manifest":
        """The manifest in a run's work directory."""
        return cls.from_json(read_json(run / MANIFEST), run / MANIFEST)
