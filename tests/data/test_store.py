import errno
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray

from simreal_jax import UserError, add_trajectory, open_store
from simreal_jax.data.recording import Recording
from simreal_jax.data.writer import add_trajectories
from tests.support import files, waves, write_store


def test_values_gaps_and_metadata_survive_across_shards(tmp_path):
    fields = waves(["p", "c/ß", "u"], frames=411)
    fields["u"][200:400] = np.nan  # a whole shard
    x, y = np.arange(12) / 2, np.arange(8) - 3.0
    add_trajectories(
        tmp_path, "sim", [Recording.of("a", fields, parameters={"Re": 90}, dt=0.25, x=x, y=y)]
    )
    store = open_store(tmp_path)
    info = store.info("sim", "a")
    assert (info.fields, info.frames, info.grid) == (("u", "p", "c/ß"), 411, (8, 12))
    assert (info.parameters, info.dt, info.x, info.y) == ({"Re": 90}, 0.25, tuple(x), tuple(y))
    assert (store.domains, store.names("exp")) == (("sim",), [])
    for name, values in fields.items():
        np.testing.assert_array_equal(store.read("sim", "a")[name], values, strict=True)
        np.testing.assert_array_equal(store.read("sim", "a", 195, 999)[name], values[195:])


def test_names_are_kept_as_typed_and_sorted_by_number(tmp_path):
    names = ["../up", ".hidden", "run2", "run10", "zarr.json", "ü <b>*", "流" * 40, "流" * 41]
    store = write_store(tmp_path / "s", exp={name: waves("u", 4) for name in reversed(names)})
    assert open_store(store).names("exp") == names
    assert [p.name for p in tmp_path.iterdir()] == ["s"]


def test_every_flipped_bit_and_a_missing_shard_are_errors(tmp_path):
    write_store(tmp_path, sim={"a": waves("u", 12)})
    shard = tmp_path / "sim/a/u/c/0/0/0"
    sound, rng = shard.read_bytes(), np.random.default_rng(0)
    for position in [*rng.integers(len(sound), size=19), len(sound) - 10]:
        broken = bytearray(sound)
        broken[position] ^= 1 << rng.integers(8)
        shard.write_bytes(broken)
        with pytest.raises(UserError, match="sim/a is damaged"):
            open_store(tmp_path).read("sim", "a")
    shard.unlink()
    with pytest.raises(UserError, match="sim/a is damaged"):
        open_store(tmp_path).read("sim", "a")


def test_a_newer_format_is_refused(tmp_path):
    write_store(tmp_path, sim={"a": waves("u", 4)})
    root = json.loads((tmp_path / "zarr.json").read_text())
    root["attributes"]["simreal"]["format"] += 1
    (tmp_path / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(UserError, match="Upgrade"):
        open_store(tmp_path)


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("a", waves("uv", 4), "replace=True"),
        ("b", waves("uv", 4), "a name of its own"),
        ("c", waves("uv", 4, (4, 4)), "same fields and grid"),
        ("c", waves("u", 4), "same fields and grid"),
        ("c", waves("u", 4) | {"v": np.full((4, 8, 12), np.nan)}, "no valid value"),
        ("c", {"u": np.broadcast_to(0.0, (10**13, 8, 12))}, "GB"),
    ],
)
def test_a_failed_addition_leaves_the_store_as_it_was(tmp_path, name, fields, message):
    before = files(write_store(tmp_path, sim={"a": waves("uv", 4)}))
    recordings = [Recording.of("b", waves("uv", 4)), Recording.of(name, fields)]
    with pytest.raises(UserError, match=message):
        add_trajectories(tmp_path, "sim", recordings)
    assert files(tmp_path) == before


def test_the_python_call_orients_arrays_and_keeps_masks(tmp_path):
    u = np.ma.masked_greater(waves("u", 4)["u"], 4)
    x, y = np.arange(12.0), -np.arange(8.0)
    add_trajectory(tmp_path, "exp", "a", {"u": u, "T": 2 * u}, x=x, y=y, dt=2, parameters={"Re": 1})
    store = open_store(tmp_path)
    np.testing.assert_array_equal(store.read("exp", "a")["T"], 2 * u.filled(np.nan)[:, ::-1])
    info = store.info("exp", "a")
    assert (info.y, info.dt, info.parameters) == (tuple(y[::-1]), 2, {"Re": 1})
    for domain, fields, message in [
        ("real", {"u": u}, "Choose from: sim, exp"),
        ("sim", {"u": u[0]}, r"\(T, H, W\)"),
        ("sim", {"u": u, "v": u[1:]}, "share one"),
    ]:
        with pytest.raises(UserError, match=message):
            add_trajectory(tmp_path, domain, "b", fields)


def test_a_folder_of_other_files_is_not_made_a_store(tmp_path):
    (tmp_path / "thesis.tex").touch()
    with pytest.raises(UserError, match="holds other files"):
        write_store(tmp_path, sim={"a": waves("u", 4)})


@pytest.mark.parametrize("order", ["tyx", "yxt", "txy"])
def test_xarray_keeps_its_axes_coordinates_and_units_through_a_store(tmp_path, order):
    axes = {"t": 5 + 0.5 * np.arange(8), "y": np.arange(8.0), "x": 2.0 * np.arange(8)}
    fields = {f: (tuple(axes), x, {"units": "m/s"}) for f, x in waves("uv", 8, (8, 8)).items()}
    given = xarray.Dataset(fields, axes)
    given.x.attrs["units"], given.t.attrs["units"] = "millimetres", "s"
    turned = given.transpose(*order)
    add_trajectory(tmp_path, "exp", "whole", turned)
    add_trajectory(tmp_path, "exp", "parts", {"u": turned.u, "v": given.v})
    for name in ("whole", "parts"):
        stored = xarray.open_zarr(tmp_path / "exp" / name, consolidated=False)
        xarray.testing.assert_equal(stored, given)
        assert [stored[key].units for key in "uxt"] == ["m/s", "mm", "s"]


def test_replacing_a_trajectory_spares_the_users_notes(tmp_path):
    write_store(tmp_path, exp={"a": waves("u", 4)})
    (tmp_path / "exp/a/notes.txt").write_text("seeding was poor")
    with pytest.raises(UserError, match=r"other files \(notes.txt\)"):
        add_trajectory(tmp_path, "exp", "a", waves("u", 4), replace=True)


def test_a_renamed_folder_is_another_trajectory_and_a_foreign_one_is_none(tmp_path):
    write_store(tmp_path, exp={"a": waves("u", 4)})
    (tmp_path / "exp/a").rename(tmp_path / "exp/a.bak")
    write_store(tmp_path, exp={"a": waves("u", 4, seed=1)})
    (tmp_path / "exp/@eaDir/a/zarr.json").mkdir(parents=True)
    store = open_store(tmp_path)
    assert store.names("exp") == ["a", "a.bak"]
    assert store.info("exp", "a").sha256 != store.info("exp", "a.bak").sha256
    for name, seed in (("a.bak", 0), ("a", 1)):
        np.testing.assert_array_equal(store.read("exp", name)["u"], waves("u", 4, seed=seed)["u"])


@pytest.mark.parametrize("has_locks", [True, False])
def test_of_two_imports_of_one_name_at_once_exactly_one_succeeds(tmp_path, monkeypatch, has_locks):
    def no_locks(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    if not has_locks:
        monkeypatch.setattr("fcntl.flock", no_locks)
    both_reading = threading.Barrier(2)

    def add(value):
        def frames():
            both_reading.wait(30)
            yield {"u": np.full((2, 2), value)}

        return add_trajectories(
            tmp_path / "s", "exp", [Recording("a", ("u",), (1, 2, 2), frames())]
        )

    with ThreadPoolExecutor(2) as pool:
        failures = [task.exception() for task in [pool.submit(add, value) for value in (0, 1)]]
    (winner,) = (value for value, failure in enumerate(failures) if failure is None)
    assert isinstance(failures[1 - winner], UserError if has_locks else UserError | OSError)
    assert (open_store(tmp_path / "s").read("exp", "a")["u"] == winner).all()
