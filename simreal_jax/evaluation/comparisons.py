"""Scores that compare a Sim→Exp run with a run that differs only in its protocol."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from simreal_jax.config.specs import RunSpec
from simreal_jax.config.stages import stages_of
from simreal_jax.evaluation.balanced import retention
from simreal_jax.runs.curves import curve


class Scored(NamedTuple):
    """A run as the user named it, and one result of `evaluate`."""

    run: str
    results: Mapping[str, Any]


class Retention(NamedTuple):
    """Pressure retention, and the two pressure RMSEs that it comes from."""

    joint: Scored
    tuned: Scored
    kept: float
    forgotten: float
    percent: float


def retentions(scored: Sequence[Scored]) -> Iterator[Retention]:
    """The pressure retention of each pair of a Joint and a Sim→Exp run that forecast pressure."""
    for tuned, joint in _pairs(scored, "joint"):
        kept, forgotten = (
            s.results["stages"][-1].get("sim", {}).get("fields", {}).get("p", {}).get("rmse")
            for s in (joint, tuned)
        )
        if kept is not None and forgotten:
            yield Retention(joint, tuned, kept, forgotten, retention(forgotten, kept))


def update_ratios(scored: Sequence[Scored]) -> Iterator[tuple[Scored, Scored, float | None]]:
    """Each pair of a Sim→Exp and an Experiment only run, and its update ratio.

    The ratio is the number of updates that fine-tuning needs to reach Experiment only's best
    validation RMSE, divided by the number that Experiment only needed. None means never.
    """
    own = [s for s in scored if not s.results["data"]["transfer"]]
    for tuned, alone in {(a.run, b.run): (a, b) for a, b in _pairs(own, "exp_only")}.values():
        begun = tuned.results["config"]["steps"]
        whole, exp_only = (curve(s.run, "val/exp/rmse") for s in (tuned, alone))
        fine_tuned = {step - begun: rmse for step, rmse in whole.items() if step >= begun}
        if fine_tuned and exp_only:
            best, taken = min((rmse, updates) for updates, rmse in exp_only.items())
            reached = [updates for updates, rmse in fine_tuned.items() if rmse <= best]
            yield tuned, alone, min(reached) / taken if reached else None


def _pairs(scored: Sequence[Scored], other: str) -> Iterator[tuple[Scored, Scored]]:
    """Pairs of finished runs, of Sim→Exp and of `other`, with the same settings and data."""

    def finished(protocol: str) -> Iterator[tuple[Scored, Any]]:
        for one in scored:
            spec, last = RunSpec.from_dict(one.results["config"]), one.results["stages"][-1]
            if spec.protocol == protocol and last["step"] == sum(p.steps for p in stages_of(spec)):
                yield one, ({**spec.defining(), "protocol": ""}, one.results["data"])

    for (a, setting), (b, same) in itertools.product(finished("sim_to_exp"), finished(other)):
        if setting == same:
            yield a, b
