"""What a comparison's numbers show, in sentences."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from simreal_jax.report.comparison import DOMAIN_NAMES, METRIC_NAMES, Comparison, Entry
from simreal_jax.report.score_tables import pressure_reduction, reality_gap, simulation_trained

_LOPSIDED = 3  # at this ratio of scales, one domain gives 90% of the squared balanced RMSE


class Finding(NamedTuple):
    """A claim and its evidence. A warning marks a poor result, or a score that may mislead."""

    claim: str
    evidence: str = ""
    is_warning: bool = False


def headlines(c: Comparison) -> list[Finding]:
    """Which model is best, and whether the models beat the baselines."""
    broken = [model for model in c.models if model not in c.ranked(c.deciding)]
    found = [Finding(f"{_names(broken)} gave no finite score.", "", True)] if broken else []
    if not c.ranked(c.deciding):
        return found
    if c.reconstructs:
        return [_winner(c), *_against_chain(c), *found]
    return [_winner(c), *_against_baselines(c), *_against_fitted(c), *found]


def details(c: Comparison) -> list[Finding]:
    """The further findings: on each domain, forgetting, the reality gap and the seeds."""
    across = [*_by_domain(c), *_forgetting(c), *_gap(c)] if c.deciding == "balanced" else []
    return [*across, *_seeds(c)]


def _score_name(group: str) -> str:
    return f"{DOMAIN_NAMES[group].lower()} RMSE"


def _winner(c: Comparison) -> Finding:
    group = c.deciding
    best, *rest = c.ranked(group)
    score, lowest = _score_name(group), best.mean(group)
    if not rest:
        return Finding(f"{best.label} has a {score} of {lowest:#.3g}.", "No other model is ranked.")
    joint = next((model for model in rest if model.kind == "joint"), None)
    lost = joint if best.kind != "joint" else None
    rival = lost or rest[0]
    if (theirs := rival.mean(group)) == lowest:
        return Finding(f"{best.label} and {rival.label} tie.", f"Their {score} is {lowest:#.3g}.")
    evidence = (
        f"Its {score} is {lowest:#.3g}, {100 * (1 - lowest / theirs):.1f}% below the "
        f"{theirs:#.3g} of {rival.label}."
    )
    if max(best.values(group, "rmse")) >= min(rival.values(group, "rmse")):
        evidence += " Their seeds overlap, so the order is uncertain."
    for metric, name in METRIC_NAMES.items():
        if (ranking := c.ranked(group, metric)) and ranking[0] is not best:
            evidence += f" By {name}, {ranking[0].label} is best."
    if lost:
        return Finding(f"Joint did not win: {best.label} is the best model.", evidence, True)
    return Finding(f"{best.label} is the best of the {len(rest) + 1} models.", evidence)


def _against_baselines(c: Comparison) -> Iterator[Finding]:
    held, mean = c.baselines[:2]
    score = _score_name(c.deciding)
    in_domains = [
        f"{_who(c, losers)} on the {DOMAIN_NAMES[d].lower()} ({held.mean(d):#.3g})"
        for d in c.domains
        if d != c.deciding and (losers := _beaten(c, held, d))
    ]
    evidence = f"Repeating the last frame gives {held.mean(c.deciding):#.3g} in {score}."
    evidence += f" It beats {', and '.join(in_domains)}." if in_domains else ""
    if any(not model.runs[0].spec.model.residual for model in _beaten(c, held, c.deciding)):
        evidence += " Try the lab recipe, which includes the baselines."
    everyone = "Every model" if len(c.models) > 1 else "The model"
    if losers := _beaten(c, held, c.deciding):
        yield Finding(f"{_who(c, losers, 'Every model')} lost to persistence.", evidence, True)
    elif in_domains:
        claim = f"{everyone} beats persistence in balanced RMSE, but not in each domain."
        yield Finding(claim, evidence, True)
    else:
        yield Finding(f"{everyone} beats persistence.", evidence)
    if losers := _beaten(c, mean, c.deciding):
        evidence = f"The training data's mean gives {mean.mean(c.deciding):#.3g} in {score}."
        yield Finding(f"{_who(c, losers, 'Every model')} lost to the mean field.", evidence, True)


def _against_fitted(c: Comparison) -> Iterator[Finding]:
    """On each domain, how the models compare with the best of DMD, Taylor and Linear."""
    for domain in c.domains:
        if not (fitted := [b for b in c.baselines[2:] if np.isfinite(b.mean(domain))]):
            continue
        best = min(fitted, key=lambda baseline: baseline.mean(domain))
        rival = f"the {best.label} baseline on the {DOMAIN_NAMES[domain].lower()}"
        evidence = (
            f"It is the best fitted baseline there, with an RMSE of {best.mean(domain):#.3g}."
        )
        for model in c.ranked(domain)[:1]:
            evidence += f" {model.label} has {model.mean(domain):#.3g}."
        tied = [m for m in c.models if f"{m.mean(domain):.3g}" == f"{best.mean(domain):.3g}"]
        if losers := [m for m in _beaten(c, best, domain) if m not in tied]:
            yield Finding(f"{_who(c, losers, 'Every model')} lost to {rival}.", evidence, True)
        elif tied:
            yield Finding(f"{_who(c, tied, 'Every model')} tied with {rival}.", evidence)
        else:
            everyone = "Every model" if len(c.models) > 1 else "The model"
            yield Finding(f"{everyone} beats {rival}.", evidence)


def _against_chain(c: Comparison) -> Iterator[Finding]:
    (chain,) = c.baselines
    where = {"sim": "the simulation's true velocity", "exp": "the experiment's hidden vectors"}
    for domain in c.domains:
        evidence = f"The chain alone has an RMSE of {chain.mean(domain):#.3g}."
        for model in c.ranked(domain)[:1]:
            evidence += f" {model.label} has {model.mean(domain):#.3g}."
        rival = f"the classical chain on {where[domain]}"
        if losers := _beaten(c, chain, domain):
            is_all = len(losers) == len(c.models) > 1
            who = "No model beats" if is_all else f"{_names(losers)} did not beat"
            yield Finding(f"{who} {rival}.", evidence, True)
        else:
            everyone = "Every model" if len(c.models) > 1 else "The model"
            yield Finding(f"{everyone} beats {rival}.", evidence)


def _beaten(c: Comparison, baseline: Entry, group: str) -> list[Entry]:
    return [model for model in c.models if not model.mean(group) < baseline.mean(group)]


def _by_domain(c: Comparison) -> Iterator[Finding]:
    if all(len(c.ranked(domain)) > 1 for domain in c.domains):
        sim, exp = (c.ranked(domain)[0] for domain in c.domains)
        evidence = f"The RMSEs are {sim.mean('sim'):#.3g} and {exp.mean('exp'):#.3g}"
        if (joint := c.only("joint")) and (joint is not sim or joint is not exp):
            evidence += f"; Joint's are {joint.mean('sim'):#.3g} and {joint.mean('exp'):#.3g}"
        claim = f"{sim.label} is best on the simulation, and {exp.label} on the experiment."
        if sim is exp:
            claim = f"{sim.label} is best on each domain."
        yield Finding(claim, f"{evidence}.")


def _forgetting(c: Comparison) -> Iterator[Finding]:
    if not (tuned := c.only("sim_to_exp")):
        return
    before, after = tuned.first_stage().mean("sim"), tuned.mean("sim")
    if np.isfinite([before, after]).all():
        yield Finding(
            f"Fine-tuning {'raised' if after > before else 'did not raise'} the simulation error.",
            f"Sim→Exp's simulation RMSE went from {before:#.3g} to {after:#.3g}.",
        )
    if (joint := c.only("joint")) and np.isfinite(reduction := pressure_reduction(c, joint)):
        kept, lost, held = (e.mean("sim", field="p") for e in (joint, tuned, c.baselines[0]))
        yield Finding(
            f"Joint's pressure error is {abs(reduction):.1f}% "
            f"{'below' if reduction >= 0 else 'above'} Sim→Exp's.",
            f"The RMSE is {kept:#.3g} against {lost:#.3g}; "
            f"{c.baselines[0].label.lower()} has {held:#.3g}"
            f"{', which beats both' if held < min(kept, lost) else ''}.",
            reduction < 0 or held < kept,
        )


def _gap(c: Comparison) -> Iterator[Finding]:
    if c.reconstructs:  # the two domains are then scored against different kinds of target
        return
    trained = simulation_trained(c)
    if len(trained) == 1 and np.isfinite(gap := reality_gap(trained[0]).mean()):
        yield Finding(
            f"The reality gap is {gap:.3g}.",
            "It is experiment RMSE divided by simulation RMSE, after training on simulation only.",
        )
    scales = {DOMAIN_NAMES[d].lower(): c.baselines[1].mean(d) for d in c.domains}
    low, high = sorted(scales, key=scales.__getitem__)
    if scales[high] > _LOPSIDED * scales[low]:
        yield Finding(
            f"The {high} weighs more in the balanced RMSE.",
            f"Its RMS fluctuation about the mean field is {scales[high]:#.3g}, and the {low}'s is "
            f"{scales[low]:#.3g}. Check that their units agree.",
            True,
        )


def _seeds(c: Comparison) -> Iterator[Finding]:
    single = [model for model in c.models if len(model.runs) == 1]
    if single and len(c.models) > 1:
        who = _who(c, single, "Each model")
        yield Finding(f"{who} had one seed.", "Small differences may be chance.")


def _who(c: Comparison, models: Sequence[Entry], all_of_them: str = "every model") -> str:
    return all_of_them if len(models) == len(c.models) > 1 else _names(models)


def _names(models: Sequence[Entry]) -> str:
    *most, last = (model.label for model in models)
    return f"{', '.join(most)} and {last}" if most else last
