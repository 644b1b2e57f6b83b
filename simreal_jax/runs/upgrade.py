"""Upgrading what earlier releases wrote, as it is read. No other module knows their formats.

Each function takes content of any format, and returns it as today's release would have written it.
Files are never rewritten. A key that a format lacks gets its default, unless a function here says
otherwise; that is all that stores of format 1 need. `tests/formats/` has a sample of each format.

    Run 1       has checksums of its arrays, and none of its files
    Runs 1-3    do not record their precision
    Runs 1-4    do not record the conditions of their data
    Runs 1-7    keep their scales in the manifest, their baselines and the intervals of a
                reconstruction among the weights, and the intervals of a forecast in intervals.npz
    Runs 1-7    may have had other defaults for the recipes lab and reconstruct
    Runs 1-8    have no members, so the recipe lab resumes without lab.noise
    Exports 1-2 are laid out like runs 1-7, with the entries of intervals.npz inside them
    Forecast 1  has no checksum
"""

import contextlib
import dataclasses
import json
import logging
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from simreal_jax.config import presets
from simreal_jax.config.specs import RunSpec
from simreal_jax.data.conditions import Conditions
from simreal_jax.data.dataset import identity
from simreal_jax.data.json_files import parsed
from simreal_jax.data.statistics import Statistics
from simreal_jax.data.store import open_store
from simreal_jax.errors import UserError, is_remote
from simreal_jax.models.layers import Params
from simreal_jax.runs.fitted import Fitted

Json = dict[str, Any]

FILES_WITHOUT_CHECKSUM = ("simreal_jax forecast 1",)

_EVIDENCE_PER_WINDOW = 5
_AMPLE_EVIDENCE = 1e6
_SCORE_AGAIN = (
    "These results have no intervals. To add them, delete results.json and repeat the command that "
    "trained the run."
)

_log = logging.getLogger(__name__)


def manifest(saved: Json) -> Json:
    """The content of run.json, or the description in a checkpoint or an export."""
    conditions = {
        domain: each | {"ranges": {n: r | {"name": n} for n, r in each.get("ranges", {}).items()}}
        for domain, each in saved.get("conditions", {}).items()
    }
    precision = saved.get("precision") or _precision(saved)
    return saved | {"conditions": conditions or _conditions(saved), "precision": precision}


def _precision(saved: Json) -> str:
    """At that time "auto" meant float32 on a CPU, and bfloat16 elsewhere."""
    if (chosen := saved["config"].get("precision", "auto")) != "auto":
        return chosen
    on_cpu = all("× cpu" in each["hardware"] for _, each in saved.get("environments", ())[-1:])
    return "float32" if on_cpu else "bfloat16"


def _conditions(saved: Json) -> Json:
    """The grids and time steps of the run's store, if that is still at hand and unchanged."""
    data = saved["config"]["data"]
    if not data["store"] or is_remote(data["store"]):
        return {}
    with contextlib.suppress(UserError):
        store, found = open_store(data["store"]), {}
        for domain, hashes in saved["contents"].items():
            infos = [store.info(domain, name) for name in store.names(domain) if name in hashes]
            if {t.name: identity(domain, t, data["parameters"]) for t in infos} != hashes:
                return {}
            found[domain] = dataclasses.asdict(Conditions.of(infos))
        return found
    return {}


def settings(spec: RunSpec, saved: RunSpec | None = None) -> RunSpec:
    """What the command meant when the `saved` run began, or else with the earlier defaults."""
    if "lab" in spec.words.split(",") and not (saved and saved.lab.noise):
        spec = dataclasses.replace(spec, lab=dataclasses.replace(spec.lab, noise=False))
    if spec.optimizer != "soap" or (saved and saved.optimizer != "muon"):
        return spec
    today = presets.get_config(spec.protocol, spec.words)
    if today.optimizer != "soap" or (saved and saved.beta2 == today.beta2):
        return spec
    earlier: Json = {"optimizer": "muon", "beta2": 0.95, "learning_rate": 5e-3}
    if "nano" in spec.words.split(","):
        earlier["steps"] = 12_000 if spec.data.task == "reconstruct" else 8000
    return dataclasses.replace(
        spec,
        **{
            key: value
            for key, value in earlier.items()
            if getattr(spec, key) == today[key] and getattr(saved, key, value) == value
        },
    )


def results(saved: Json) -> Json:
    """The content of results.json."""
    usual = {"blocks": 1, "transfer": False, "test_mode": "all", "splits": {}, "task": "forecast"}
    for key, value in usual.items():
        saved["data"].setdefault(key, value)
    for domain in saved["data"]["windows"]:
        for scores in [*saved["stages"], *saved["baselines"].values()]:
            scores[domain].setdefault("by_lead", [])
        for stage in saved["stages"]:
            if "coverage" not in stage[domain]:
                stage[domain].setdefault("no_intervals", _SCORE_AGAIN)
    return saved


def checks_itself(about: Json, item: str, read: Callable[[], Any]) -> bool:
    """Whether this item of a checkpoint lacks the usual checksums. It is then checked here."""
    if (sums := about.get("crc32")) is None:
        return False
    if item in sums:
        crc = 0
        for leaf in jax.tree.leaves(read()):
            crc = zlib.crc32(np.ascontiguousarray(leaf).data, crc)
        if crc != sums[item]:
            raise ValueError(f"{item} does not match its checksum")
    return True


def network_weights(params: Params) -> Params:
    """The saved tree of weights, without the two branches that are not the network's."""
    return {name: part for name, part in params.items() if name not in ("fitted", "intervals")}


def fitted_of_checkpoint(about: Json, params: Callable[[], Params], folder: Path) -> Fitted | None:
    """What a checkpoint without fitted.npz has in its place, or None if it should have the file."""
    if "statistics" not in about:
        return None
    fitted, file = _fitted(about, params(), folder), folder.parent.parent / "intervals.npz"
    if folder.parent.name != "checkpoints" or not file.exists() or fitted.intervals:
        return fitted
    try:
        with file.open("rb") as stream, np.lib.npyio.NpzFile(stream) as entries:
            return _with_error_models(fitted, entries, about["step"], about["config"])
    except (LookupError, TypeError, ValueError, zipfile.BadZipFile) as error:
        _log.info("Cannot read %s (%s), so the run's store is used instead.", file, error)
        return fitted


def fitted_of_export(
    about: Json, params: Params, entries: Mapping[str, Any], path: Path
) -> Fitted | None:
    """What an export has in place of today's fitted entries, or None if it should have those."""
    if "statistics" not in about["run"]:
        return None
    fitted = _fitted(about["run"], params, path)
    if "intervals/about" not in entries or fitted.intervals:
        return fitted
    return _with_error_models(fitted, entries, about["step"], about["run"]["config"])


def _fitted(run: Json, params: Params, path: Path) -> Fitted:
    statistics = parsed(Statistics, run["statistics"], path)
    arrays = jax.device_get(params.get("fitted", {}))
    if run["config"]["data"].get("task") != "reconstruct":
        return Fitted(statistics, arrays)
    return Fitted(statistics, {}, tuple(_reconstruction_errors(arrays, run["fields"])))


def _reconstruction_errors(by_domain: Json, fields: Json) -> Iterator[Json]:
    """An unknown quantile was −1. Of the errors themselves, only one quantile was kept."""
    for domain, arrays in by_domain.items():
        for name in fields[domain]:
            table, constant = (arrays[f"{name}_{key}"] for key in ("quantiles", "constant"))
            table = np.where(table < 0, np.float32(np.inf), table)
            calibration = _calibration(arrays[f"{name}_scale"], table[None], _AMPLE_EVIDENCE)
            constant = np.full_like(table, constant[0])
            yield {"domain": domain, "name": name, "calibration": calibration, "constant": constant}


def _with_error_models(
    fitted: Fitted, entries: Mapping[str, Any], step: int, config: Json
) -> Fitted:
    about, frames = json.loads(str(entries["intervals/about"])), config["data"]["frames"]
    if about["step"] != step:
        return fitted
    for i, model in enumerate(about["models"]):
        for j, name in enumerate(model["fields"]):
            arrays = _under(entries, f"intervals/{i}/{j}/")
            evidence = float(arrays.pop("evidence", _EVIDENCE_PER_WINDOW * model["windows"]))
            calibrations = [
                [
                    _calibration(r, table[n * frames :][:frames], evidence)
                    for n, r in enumerate(each)
                ]
                for each, table in zip(arrays["regressions"], arrays["quantiles"], strict=True)
            ]
            model["fields"][name] = arrays | {"maps": arrays, "calibrations": calibrations}
        if usual := model.get("usual"):
            for j, name in enumerate(usual["fields"]):
                usual["fields"][name] = _under(entries, f"intervals/{i}/usual/{j}/")
    return dataclasses.replace(fitted, intervals=tuple(about["models"]))


def _under(entries: Mapping[str, Any], prefix: str) -> Json:
    return {key.removeprefix(prefix): entries[key] for key in entries if key.startswith(prefix)}


def _calibration(regression: np.ndarray, quantiles: np.ndarray, evidence: float) -> Json:
    return {"regression": regression, "quantiles": quantiles, "evidence": evidence}
