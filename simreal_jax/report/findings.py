"""What a comparison's numbers show, in sentences."""

from collections.abc import Iterator, Sequence

import numpy as np

from simreal_jax.evaluation.verdicts import outcome, strongest
from simreal_jax.report.comparison import DOMAIN_NAMES, METRIC_NAMES, Comparison, Entry
from simreal_jax.report.html import Finding
from simreal_jax.report.score_tables import pressure_reduction, reality_gap, simulation_trained

_LOPSIDED = 3  # at this ratio of scales, one domain gives 90% of the squared balanced RMSE


def headlines(c: Comparison) -> list[Finding]:
    """Which model is best, and whether the models beat the baselines."""
    broken = [model for model in c.models if model not in c.ranked(c.deciding)]
    found = [Finding(f"{_names(broken)} gave no finite score.", "", True)] if broken else []
    if not c.ranked(c.deciding):
        return found
    return [_winner(c), *_against_trivial(c), *_against_best(c), *found]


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


def _against_trivial(c: Comparison) -> Iterator[Finding]:
    """How the models compare with persistence and the mean field, if those are baselines."""
    if not ((held := c.only("persistence")) and (mean := c.only("mean"))):
        return
    score = _score_name(c.deciding)
    in_domains = [
        f"{_who(c, losers)} on the {DOMAIN_NAMES[d].lower()} ({held.mean(d):#.3g})"
        for d in c.domains
        if d != c.deciding and (losers := _beaten(c, held, d))
    ]
    evidence = f"Repeating the last frame gives {held.mean(c.deciding):#.3g} in {score}."
    evidence += f" It beats {', and '.join(in_domains)}." if in_domains else ""
    advice = (model.runs[0].task.advice for model in _beaten(c, held, c.deciding))
    evidence += next((f" {text}" for text in advice if text), "")
    everyone = "Every model" if len(c.models) > 1 else "The model"
    if losers := _beaten(c, held, c.deciding):
        yield Finding(f"{_who(c, losers, 'Every model')} lost to persistence.", evidence, True)
    elif in_domains:
        claim = f"{everyone} beats persistence in balanced RMSE, but not in each domain."
        yield Finding(claim, evidence, True)
    elif tied := [
        m for m in c.models if outcome(m.mean(c.deciding), held.mean(c.deciding)) == "tie"
    ]:
        yield Finding(f"{_who(c, tied, 'Every model')} tied with persistence.", evidence, True)
    else:
        yield Finding(f"{everyone} beats persistence.", evidence)
    if losers := _beaten(c, mean, c.deciding):
        evidence = f"The training data's mean gives {mean.mean(c.deciding):#.3g} in {score}."
        yield Finding(f"{_who(c, losers, 'Every model')} lost to the mean field.", evidence, True)


def _against_best(c: Comparison) -> Iterator[Finding]:
    """On each domain, how the models compare with the best of the other baselines."""
    others = [baseline for baseline in c.baselines if baseline.kind not in ("persistence", "mean")]
    for domain in c.domains:
        if not (best := strongest({baseline: baseline.mean(domain) for baseline in others})):
            continue
        rival = f"the {best.label} baseline on the {DOMAIN_NAMES[domain].lower()}"
        evidence = f"That baseline has an RMSE of {best.mean(domain):#.3g}."
        for model in c.ranked(domain)[:1]:
            evidence += f" {model.label} has {model.mean(domain):#.3g}."
        tied = [m for m in c.models if outcome(m.mean(domain), best.mean(domain)) == "tie"]
        if losers := _beaten(c, best, domain):
            yield Finding(f"{_who(c, losers, 'Every model')} lost to {rival}.", evidence, True)
        elif tied:
            yield Finding(f"{_who(c, tied, 'Every model')} tied with {rival}.", evidence)
        else:
            everyone = "Every model" if len(c.models) > 1 else "The model"
            yield Finding(f"{everyone} beats {rival}.", evidence)


def _beaten(c: Comparison, baseline: Entry, group: str) -> list[Entry]:
    return [m for m in c.models if outcome(m.mean(group), baseline.mean(group)) == "loss"]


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
    trained = simulation_trained(c)
    if len(trained) == 1 and np.isfinite(gap := reality_gap(trained[0]).mean()):
        yield Finding(
            f"The reality gap is {gap:.3g}.",
            "It is experiment RMSE divided by simulation RMSE, after training on simulation only.",
        )
    if not (mean := c.only("mean")):
        return
    scales = {DOMAIN_NAMES[d].lower(): mean.mean(d) for d in c.domains}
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
