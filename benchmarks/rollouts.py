"""Rolls runs out for 200 frames from their first test window, and draws the frames.

    python benchmarks/rollouts.py PICTURE.png RUN...

For each domain it prints two numbers. The first is the forecast's range, measured from the middle
of the data's, in units of the data's. The second is the RMSE on the edges of patches of 4×4 points,
divided by that inside them, over the frames for which the recording has a truth.
"""

import sys

import numpy as np
from matplotlib.figure import Figure

from simreal_jax import load
from simreal_jax.tasks.run_data import own_dataset

FRAMES = 200
SHOWN = (0, 9, 29, 79, 199)


def rollouts(run):
    """For each domain: a label, the forecast, the whole trajectory and the forecast's start."""
    model = load(run)
    dataset = own_dataset(run, model.weights.manifest)
    for domain, splits in dataset.windows.items():
        name, start = splits["test"][0]
        data, end = dataset.store.read(domain, name), start + model.frames
        forecast = model({field: x[start:end] for field, x in data.items()}, frames=FRAMES)
        yield f"{name}\n{domain}", forecast, data, end


def reach(forecast, data):
    """The range of the data leaves out its spurious vectors: the outer 0.3% on each side."""
    low, high = np.nanpercentile(data, [0.3, 99.7] if np.isnan(data).any() else [0, 100])
    return np.nanmax(np.abs(forecast - (low + high) / 2)) / ((high - low) / 2)


def edge_ratio(errors):
    """The outermost patches are left out, since new fluid enters there."""
    squares = np.square(errors[..., 4:-4, 4:-4])
    y, x = np.indices(squares.shape[-2:]) % 4
    edge = np.isin(y, (0, 3)) | np.isin(x, (0, 3))
    return np.sqrt(np.nanmean(squares[..., edge]) / np.nanmean(squares[..., ~edge]))


def main(picture, *runs):
    found = [(run, *each) for run in runs for each in rollouts(run)]
    figure = Figure((2.4 * (len(SHOWN) + 1), 1.7 * len(found)), layout="constrained")
    panels = figure.subplots(len(found), len(SHOWN) + 1, squeeze=False)
    for row, (run, label, forecast, data, end) in zip(panels, found, strict=True):
        truth = {field: data[field][end : end + FRAMES] for field in forecast}
        errors = np.stack([forecast[f][: len(x)] - x for f, x in truth.items()])
        largest = max(reach(x, data[field]) for field, x in forecast.items())
        print(run, *label.split(), f"range {largest:.2f}, edges {edge_ratio(errors):.3f}")
        field = "v" if "v" in forecast else min(forecast)
        low, high = np.nanpercentile(data[field], [0.5, 99.5])
        frames = {"last input": data[field][end - 1]}
        frames |= {f"frame {t + 1}": forecast[field][t] for t in SHOWN}
        for panel, (title, frame) in zip(row, frames.items(), strict=True):
            panel.imshow(frame, cmap="RdBu_r", vmin=low, vmax=high, origin="lower")
            panel.set(xticks=[], yticks=[])
            panel.set_title(f"{field}, {title}", fontsize=9)
        row[0].set_ylabel(label, fontsize=8)
    figure.savefig(picture, dpi=80)


if __name__ == "__main__":
    main(*sys.argv[1:])
