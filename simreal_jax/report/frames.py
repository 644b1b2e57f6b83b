"""Pictures that suit any task: one test frame, and the errors of a baseline and of each model."""

from collections.abc import Iterator

import matplotlib
import numpy as np

from simreal_jax.data.dataset import Dataset
from simreal_jax.data.flow_units import labelled
from simreal_jax.data.pipeline import data_mesh, ordered_batches
from simreal_jax.data.splits import Windows
from simreal_jax.report.comparison import DOMAIN_NAMES, Comparison
from simreal_jax.report.drawing import WIDTH, Picture, panels
from simreal_jax.tasks.loading import load_weights

_MOST_MODELS = 4
_FLOW, _ERROR = (
    matplotlib.colormaps[name].with_extremes(bad="lightgrey") for name in ("viridis", "RdBu_r")
)


def frame_figures(c: Comparison, dataset: Dataset) -> Iterator[Picture]:
    """A figure for each domain, with a row for each field."""
    dataset = c.task.examples(dataset)
    runs = {model.label: model.runs[0] for model in c.models[:_MOST_MODELS]}
    models = {label: run.task.predictor(load_weights(run.path)) for label, run in runs.items()}
    for domain in c.domains:
        test = dataset.windows[domain]["test"]
        windows = Windows.listed([test[len(test) // 3]], test.framing)
        (batch,) = ordered_batches(dataset, domain, windows, 1, data_mesh())
        baseline = c.baselines[0]
        entrants = {baseline.label: c.task.baselines(dataset, domain)[baseline.kind], **models}
        results = {label: estimate(batch) for label, estimate in entrants.items()}
        (rows, columns), middle = dataset.grid(domain), np.s_[0, windows.frames // 2]
        height = np.clip(0.8 * WIDTH / (1 + len(results)) * rows / columns, 1, 3.5) + 0.4
        figure, axes = panels(len(batch.targets), 1 + len(results), height)
        for (first, *others), name in zip(axes, dataset.fields[domain], strict=True):
            target, filled = (
                np.asarray(x[name])[middle] for x in (batch.targets, results[baseline.label])
            )
            given = np.where(np.isnan(target), filled, target)
            low, high = np.nanpercentile(given, [0.5, 99.5])
            unit = c.unit(domain, name)
            figure.colorbar(
                first.imshow(given, _FLOW, vmin=low, vmax=high, origin="lower"), label=unit
            )
            first.set_title(name)
            errors = [np.asarray(r[name] - batch.targets[name])[middle] for r in results.values()]
            limit = np.nanpercentile(np.append(np.abs(errors[0]), 0), 99) or 1
            for panel, label, error in zip(others, results, errors, strict=True):
                image = panel.imshow(error, _ERROR, vmin=-limit, vmax=limit, origin="lower")
                panel.set_title(label)
            figure.colorbar(image, ax=others, label=labelled(f"error of {name}", unit))
        for panel in axes.flat:
            panel.set(xticks=[], yticks=[])
        title = f"A test frame of the {DOMAIN_NAMES[domain].lower()}"
        caption = "The flow, and each result less its target. A grey point has no target. "
        caption += c.task.targets.get(domain, "")
        yield Picture.of(figure, f"frame-{domain}", title, caption.strip())
