"""Against what the benchmark's own loaders return for small synthetic trees in its formats."""

import dataclasses
import hashlib
import json
import shutil

import numpy as np
import pytest

from simreal_jax import UserError, add_trajectory, open_store
from simreal_jax.cli.app import main
from simreal_jax.config import get_config
from simreal_jax.config.checking import check
from simreal_jax.config.presets import SCENARIOS
from simreal_jax.data.dataset import in_test_mode, shipped_windows
from simreal_jax.data.pipeline import data_mesh, ordered_batches
from simreal_jax.evaluation.rollouts import reach
from simreal_jax.sources.datasets import open_dataset
from simreal_jax.sources.realpdebench import prepare as conversion
from simreal_jax.training.checks import check_data
from tests.support import SMALL, files, forecasting, shared, statistics_of, waves


def prepare(scenario, store, source, *flags):
    return ["prepare", scenario, f"--store={store}", f"--source={source}", *flags]


def tree(layout):
    return shared(f"reference/realpdebench/{layout}")


def expected(name):
    return json.loads(shared(f"reference/realpdebench/expected/{name}.json").read_text())


def dataset_of(scenario, store, **settings):
    """The store's windows for the scenario's preset, which training must accept."""
    config = get_config("joint", scenario)
    config.data.update(store=str(store), **settings)
    dataset = open_dataset((spec := check(config)).data)
    check_data(spec, dataset)
    return dataset


def writable_copy(layout, scenario, tmp_path):
    source = tmp_path / "source"
    for path in (p for p in (tree(layout) / scenario).rglob("*") if p.is_file()):
        copy = source / path.relative_to(tree(layout))
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)
    return source


def digest(dataset, domain, windows):
    """As the benchmark lays windows out: zeros for unmeasured fields, parameters in the input."""
    sha = hashlib.sha256()
    for batch in ordered_batches(dataset, domain, windows, 1, data_mesh()) if windows else ():
        zeros = np.zeros_like(next(iter(batch.inputs.values())))
        constants = [zeros + batch.parameters[name][0] for name in dataset.parameters]
        for half, more in ((batch.inputs, constants), (batch.targets, [])):
            sha.update(np.stack([half.get(f, zeros) for f in dataset.all_fields] + more, -1).data)
    return sha.hexdigest()


@pytest.mark.parametrize("layout", ["hf", "h5"])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_windows_and_statistics_are_the_benchmarks(tmp_path, scenario, layout):
    main(prepare(scenario, tmp_path, tree(layout)))
    dataset, store = dataset_of(scenario, tmp_path), open_store(tmp_path)
    counts = [len(dataset.fields[domain]) for domain in ("sim", "exp")]
    assert counts == ([16, 1] if scenario == "combustion" else [3, 2])
    frames = store.benchmark["frames"]
    lengths = {d: {n: store.info(d, n).frames for n in store.names(d)} for d in store.domains}
    windows = {
        d: shipped_windows(store.shipped(d)["splits"]["windows"], n, forecasting(frames))
        for d, n in lengths.items()
    }
    if scenario != "combustion":  # whose simulation has no test index, and is split anew
        assert dataset.splits == {"sim": "shipped", "exp": "shipped"}
        windows = dataset.windows
    dataset = dataclasses.replace(
        dataset, windows=windows, splits=dict.fromkeys(windows, "shipped")
    )

    for domain, kind in [("sim", "numerical"), ("exp", "real")]:
        truth = expected(f"{scenario}_splits")[kind]
        assert len(lengths[domain]) == truth["trajectories"]
        assert store.benchmark["strides"][domain] == truth["sub_s"]
        for split, found in windows[domain].items():
            ours = {"windows": len(found), "sha256": digest(dataset, domain, found)}
            if split != "train":
                modes = truth[split]["by_test_mode"]
                ours["by_test_mode"] = {
                    m: len(in_test_mode(dataset, domain, split, m)) for m in modes
                }
                ours["windows_n_autoregressive_2"] = (reach(dataset, domain, found) >= 2).sum()
            assert ours == truth[split]

    truth, statistics = (
        expected(f"{scenario}_normalizer")["numerical_train_clean"],
        statistics_of(dataset),
    )
    mean, std = np.array([(s.mean, s.std) for s in statistics.fields + statistics.parameters]).T
    np.testing.assert_allclose(mean, truth["mean_inputs"], rtol=1e-4)
    np.testing.assert_allclose(std, truth["std_inputs"], rtol=1e-4)
    assert store.benchmark["data_version"] == {"hf": "2.0.1", "h5": None}[layout]


@pytest.mark.parametrize("scenario", ["controlled_cylinder", "combustion"])
def test_a_scenario_trains_and_scores_both_domains(tmp_path, capsys, scenario):
    """Between them, these two have parameters, probes, masking, many fields and a new split."""
    main(prepare(scenario, tmp_path / "store", tree("hf")))
    settings = [flag for flag in SMALL if "frames" not in flag] + ["--config.batch_size=2"]
    settings += ["--config.steps=2"]
    settings += [f"--config.data.store={tmp_path}/store", f"--workdir={tmp_path}/run"]
    main(["train", f"joint:{scenario},nano", *settings])
    results = json.loads((tmp_path / "run/results.json").read_text())
    (stage,) = results["stages"]
    is_combustion = scenario == "combustion"
    counts = [len(stage[domain]["fields"]) for domain in ("sim", "exp")]
    assert counts == ([16, 1] if is_combustion else [3, 2])
    assert np.isfinite(stage["balanced"]["rmse"])
    assert results["data"]["splits"] == {
        "sim": "clean" if is_combustion else "shipped",
        "exp": "shipped",
    }
    assert ("Re-splitting the whole sim domain" in capsys.readouterr().err) == is_combustion
    if scenario == "controlled_cylinder":
        main(["evaluate", f"{tmp_path}/run", "--test-mode=out_dist", "--json"])
        assert json.loads(capsys.readouterr().out)["data"]["windows"] == {"exp": 5}


def test_a_clean_split_shares_no_frame_and_added_data_is_not_ignored(tmp_path):
    main(prepare("controlled_cylinder", tmp_path, tree("hf")))
    for splits in dataset_of("controlled_cylinder", tmp_path, splits="clean").windows.values():
        frames = [(n, t) for w in splits.values() for n, held in w.covered().items() for t in held]
        assert len(frames) == len(set(frames)) and all(splits.values())
    add_trajectory(
        tmp_path, "exp", "mine", waves("uv", grid=(8, 16)), parameters={"Re": 1, "Hz": 1}
    )
    assert dataset_of("controlled_cylinder", tmp_path).splits == {"sim": "shipped", "exp": "clean"}


@pytest.mark.parametrize("layout", ["hf", "h5"])
def test_a_subset_then_an_interruption_end_in_the_whole_store(tmp_path, monkeypatch, layout):
    source, store = writable_copy(layout, "cylinder", tmp_path), tmp_path / "store"
    main(prepare("cylinder", tmp_path / "whole", source))
    main(prepare("cylinder", store, source, "--trajectories=1", "--drop-shards"))
    subset = open_store(store)
    assert [len(subset.names(d)) for d in subset.domains] == [1, 1]
    assert "subset" in subset.description

    def add_then_stop(*args, add=conversion.add_trajectories, **kwargs):
        add(*args, **kwargs)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(conversion, "add_trajectories", add_then_stop)
        main(prepare("cylinder", store, source, "--drop-shards"))
    with pytest.raises(UserError, match=r"partly made.*simreal prepare cylinder"):
        open_store(store)
    main(prepare("cylinder", store, source, "--drop-shards"))
    assert not [*source.rglob("*.arrow"), *source.rglob("*.h5")]
    content = [
        {p.relative_to(s): data for p, data in files(s).items()}
        for s in (store, tmp_path / "whole")
    ]
    assert content[0] == content[1]


def test_preparing_again_restores_a_trajectory_and_keeps_the_splits(tmp_path):
    source, store = writable_copy("hf", "foil", tmp_path), tmp_path / "store"
    main(prepare("foil", store, source))
    before = files(store)
    shutil.rmtree(store / "exp" / "10000_10.0.h5")
    for index in source.rglob("*_index_*.json"):
        index.unlink()
    main(prepare("foil", store, source))
    assert files(store) == before


def test_the_advice_for_an_incomplete_download_works(tmp_path, refused):
    source, store = writable_copy("h5", "cylinder", tmp_path), tmp_path / "store"
    (source / "cylinder/real/10031.h5").unlink()
    assert "--trajectories 3" in refused(*prepare("cylinder", store, source))
    main(prepare("cylinder", store, source, "--trajectories=3"))
    assert len(open_store(store).names("exp")) == 3


def cut_short(path):
    path.write_bytes(path.read_bytes()[:-4000])


def past_the_end(path):
    path.write_text(json.dumps([{"sim_id": "10031.h5", "time_id": 21}]))


@pytest.mark.parametrize(
    ("layout", "pattern", "damage", "message"),
    [
        ("hf", "real/data-00001*", cut_short, "damaged"),
        ("hf", "real/data-00001*", lambda p: p.write_bytes(p.read_bytes()[:-8]), "ends early"),
        ("hf", "real/data-00001*", lambda p: p.unlink(), "missing"),
        ("hf", "val_index_real.json", lambda p: p.write_text("<html>429</html>"), "not JSON"),
        ("hf", "val_index_real.json", lambda p: p.write_text("[1]"), "damaged"),
        ("hf", "test_index_real.json", past_the_end, "at frame 21"),
        ("h5", "real/10031.h5", cut_short, "damaged"),
        ("h5", "sim_id_mapping_real.pt", lambda p: p.write_text("<html>"), "Cannot read"),
    ],
)
def test_a_bad_file_is_named_and_the_store_is_untouched(
    tmp_path, refused, layout, pattern, damage, message
):
    source, store = writable_copy(layout, "cylinder", tmp_path), tmp_path / "store"
    main(prepare("cylinder", store, source, "--trajectories=1"))
    before, path = files(store), next(source.rglob(pattern))
    damage(path)
    for target in (store, tmp_path / "new"):
        error = refused(*prepare("cylinder", target, source))
        assert str(path) in error and message in error
    assert files(store) == before and not (tmp_path / "new").exists()


def test_strides_can_be_set_but_not_mixed_and_space_is_checked(tmp_path, refused, monkeypatch):
    main(prepare("foil", tmp_path / "a", tree("hf"), "--sim-stride=4"))
    store = open_store(tmp_path / "a")
    assert [store.info(d, store.names(d)[0]).grid for d in store.domains] == [(4, 8), (8, 16)]
    assert "strides" in refused(*prepare("foil", tmp_path / "a", tree("hf")))
    assert "contains foil/" in refused(*prepare("foil", tmp_path / "b", tree("hf") / "foil"))
    assert "holds foil" in refused("train", "joint:fsi", f"--config.data.store={tmp_path}/a")
    usage = shutil.disk_usage(tmp_path)._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    assert "--trajectories" in refused(*prepare("foil", tmp_path / "b", tree("hf")))
