"""Pictures of a reconstruction: one test frame, and the errors of the chain and of each model."""

from collections.abc import Iterator

import matplotlib
import numpy as np

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.pipeline import data_mesh, ordered_batches
from simreal_jax.data.splits import Windows
from simreal_jax.evaluation.scoring import forecast_of
from simreal_jax.models.baselines.methods import baselines
from simreal_jax.report.comparison import DOMAIN_NAMES, Comparison
from simreal_jax.report.drawing import WIDTH, Picture, panels
from simreal_jax.report.units import labelled
from simreal_jax.runs.loading import find_weights
from simreal_jax.tasks.reconstruct.pairs import for_task

_MOST_MODELS = 4
_FLOW, _ERROR = (
    matplotlib.colormaps[name].with_extremes(bad="lightgrey") for name in ("viridis", "RdBu_r")
)
_CAPTIONS = {
    "sim": "The simulation as the sensor model measures it, and each result less the true field.",
    "exp": "The experiment with some vectors hidden, and each result less those hidden vectors.",
}


def correction_figures(c: Comparison, dataset: Dataset) -> Iterator[Picture]:
    """A figure for each domain, with a row for each field."""
    dataset = for_task(dataset, c.sample.spec.data)
    weights = {m.label: find_weights(m.runs[0].path) for m in c.models[:_MOST_MODELS]}
    for domain in c.domains:
        test = dataset.windows[domain]["test"]
        windows = Windows.listed([test[len(test) // 3]], test.task)
        (batch,) = ordered_batches(dataset, domain, windows, 1, data_mesh())
        entrants = {c.baselines[0].label: baselines(dataset, domain)["chain"]}
        entrants |= {label: forecast_of(model, domain) for label, model in weights.items()}
        results = {label: estimate(batch) for label, estimate in entrants.items()}
        (rows, columns), middle = dataset.grid(domain), np.s_[0, windows.frames // 2]
        height = np.clip(0.8 * WIDTH / (1 + len(results)) * rows / columns, 1, 3.5) + 0.4
        figure, axes = panels(len(batch.targets), 1 + len(results), height)
        for (first, *others), name in zip(axes, dataset.fields[domain], strict=True):
            clean = np.asarray(batch.inputs[f"{name}_chain"])[middle]
            given = np.asarray(batch.inputs.get(f"{name}_raw", batch.targets[name]))[middle]
            low, high = np.nanpercentile(clean, [0.5, 99.5])
            unit = c.unit(domain, name)
            figure.colorbar(
                first.imshow(given, _FLOW, vmin=low, vmax=high, origin="lower"), label=unit
            )
            first.set_title("true p" if name == "p" else f"{name} as measured")
            errors = [np.asarray(r[name] - batch.targets[name])[middle] for r in results.values()]
            limit = np.nanpercentile(np.append(np.abs(errors[0]), 0), 99) or 1
            for panel, label, error in zip(others, results, errors, strict=True):
                image = panel.imshow(error, _ERROR, vmin=-limit, vmax=limit, origin="lower")
                panel.set_title(label)
            figure.colorbar(image, ax=others, label=labelled(f"error of {name}", unit))
        for panel in axes.flat:
            panel.set(xticks=[], yticks=[])
        title = f"A test frame of the {DOMAIN_NAMES[domain].lower()}"
        yield Picture.of(figure, f"frame-{domain}", title, f"{_CAPTIONS[domain]} Grey is invalid.")
