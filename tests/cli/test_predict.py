import h5py
import numpy as np
import pytest
import xarray

from simreal_jax import UserError, load, open_store
from simreal_jax.cli.app import main
from simreal_jax.tasks.scoring import evaluate
from tests.support import assert_fields, files, waves

FLOW = waves("uvp", frames=9)
GRID = {"x": 0.5 * np.arange(12) - 1, "y": 2.0 * np.arange(8)}


def predict(run, source, out, *flags):
    main(["predict", str(run), str(source), f"--out={out}", *flags])
    return out


@pytest.fixture
def source(tmp_path):
    np.savez(tmp_path / "flow.npz", **FLOW, **GRID, t=50 + 0.25 * np.arange(9), Re=100)
    return tmp_path / "flow.npz"


def test_a_forecast_of_the_test_window_is_what_evaluation_scored(trained, pair, tmp_path):
    run, measured = trained("joint"), open_store(pair).read("exp", "piv")
    np.savez(tmp_path / "piv.npz", **measured)
    out = np.load(
        predict(run, tmp_path / "piv.npz", tmp_path / "a.npz", "--start=48", "--frames=8")
    )
    squares = [(out[f] - measured[f][52:]) ** 2 for f in "uv"]
    scored = evaluate(run, blocks=2)["stages"][0]["exp"]["by_lead"]
    assert scored == pytest.approx(np.sqrt(np.nanmean(squares, (0, 2, 3))), rel=1e-5)
    assert list(out["t"]) == list(range(52, 60)) and list(out["x"]) == list(range(10))


@pytest.mark.parametrize("method", ["dmd", "taylor", "linear"])
def test_a_baselines_forecast_is_what_evaluation_scored(trained, pair, tmp_path, method):
    run, measured = trained("joint"), open_store(pair).read("exp", "piv")
    np.savez(tmp_path / "piv.npz", **measured)
    flags = "--start=48", "--frames=8", f"--method={method}"
    out = np.load(predict(run, tmp_path / "piv.npz", tmp_path / "a.npz", *flags))
    squares = [(out[f] - measured[f][52:]) ** 2 for f in "uv"]
    scored = evaluate(run, blocks=2)["baselines"][method]["exp"]["by_lead"]
    assert scored == pytest.approx(np.sqrt(np.nanmean(squares, (0, 2, 3))), rel=1e-4)
    assert out["run"] == f"joint: the {method} baseline of exp"


def test_any_number_of_frames_continues_block_by_block(trained):
    model, past = load(trained("joint")), waves("uvp", frames=4)
    first = model(past)
    whole = {f: np.concatenate([first[f], x]) for f, x in model(first).items()}
    for frames in (1, 7):
        assert_fields(model(past, frames=frames), {f: x[:frames] for f, x in whole.items()})
    for frames in (0, 2.5, 10**10, 10**15):
        with pytest.raises(UserError, match="frames"):
            model(past, frames=frames)


@pytest.mark.parametrize(
    ("suffix", "read"), [("npz", np.load), ("nc", xarray.load_dataset), ("h5", h5py.File)]
)
def test_each_format_has_coordinates_and_imports_again(trained, source, imported, suffix, read):
    run = trained("joint")
    out = predict(run, source, source.with_name(f"next.{suffix}"), "--frames=6")
    np.testing.assert_array_equal(read(out)["t"], 50 + 0.25 * np.arange(9, 15))
    fields, info = imported(out)
    assert_fields(fields, load(run)({f: x[5:] for f, x in FLOW.items()}, frames=6))
    assert (info.x, info.y, info.dt) == (tuple(GRID["x"]), tuple(GRID["y"]), 0.25)
    assert info.parameters == {"Re": 100}


def test_the_flags_of_import_apply_to_a_folder_of_frames(trained, tmp_path, refused):
    (tmp_path / "frames").mkdir()
    fine = waves("uvp", frames=8, grid=(16, 24))
    y, x = np.indices((16, 24))
    for t in range(8):
        columns = [x, y, 0 * x + 3 + t, *(1024 * fine[f][t] for f in "uv"), fine["p"][t]]
        table = np.reshape(columns, (6, -1)).T
        np.savetxt(tmp_path / f"frames/{t}.txt", table, header="x y t a b p", comments="")
    flags = ["--fields=u=a,v=b,p", "--stride=2", "--time-stride=2"]
    run, paths = trained("joint"), (tmp_path / "frames", tmp_path / "a.npz")
    out = dict(np.load(predict(run, *paths, *flags, f"--scale={1 / 1024}")))
    expected = load(run)({f: values[::2, ::2, ::2] for f, values in fine.items()})
    assert_fields({f: out[f] for f in "uvp"}, expected)
    assert list(out["t"]) == [11, 13, 15, 17] and list(out["y"]) == list(range(0, 16, 2))
    unscaled = refused("predict", run, paths[0], f"--out={paths[1]}", *flags)
    assert "convert it with --scale" in unscaled


def test_bad_requests_are_explained_and_write_nothing(trained, source, tmp_path, refused):
    out, before = f"--out={tmp_path}/a.npz", files(tmp_path)
    for flags, message in [
        ([f"--out={source}"], "would change the input"),
        ([f"--out={tmp_path}/a.txt"], "ending in: .npz, .nc"),
        ([out, "--start=6"], "give 0 to 5"),
        ([out, "--time-stride=3"], "takes 4 frames, and 'flow' has 3"),
        ([out, "--fields=w=u"], "--fields u=NAME"),
        ([out, "--invalid=u>-99"], "no valid value"),
        ([out, "--grid=exp"], "--store DIR"),
        ([out, "--method=lineal"], "Did you mean 'linear'"),
        ([out, "--method=dmd", "--stride=2"], "needs the view and grid"),
        ([out, "--method=dmd", "--infer=p"], "Only the network"),
    ]:
        assert message in refused("predict", trained("joint"), source, *flags)
    assert files(tmp_path) == before
