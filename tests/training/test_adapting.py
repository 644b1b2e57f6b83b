import shutil

import huggingface_hub
import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict

import simreal_jax
from simreal_jax.cli.app import main
from simreal_jax.config import checking, get_config
from simreal_jax.config.specs import InitSpec, ModelSpec
from simreal_jax.config.stages import stages_of
from simreal_jax.inference.predictor import Predictor
from simreal_jax.models.adaptation import merged, trainable, with_lora
from simreal_jax.models.networks.morph import Morph
from simreal_jax.runs.torch_import import convert, read_checkpoint
from simreal_jax.sources.datasets import open_dataset
from simreal_jax.training.origin import begin
from simreal_jax.training.workload import Workload
from tests.support import (
    REFERENCE,
    assert_fields,
    assert_same_weights,
    command,
    relative_error,
    unfinished,
    waves,
    write_store,
)

FOUNDATION = REFERENCE / "foundation.pth"


def begun(store, source, words="", **keys):
    config = get_config("exp_only", words)
    config.data.store, config.init.source, config.data.frames = str(store), str(source), 4
    config.update_from_flattened_dict({key.replace("__", "."): v for key, v in keys.items()})
    spec = checking.check(config)
    return begin(spec, open_dataset(spec.data))


def test_lora_as_it_is_trained_matches_the_original():
    state = dict(np.load(REFERENCE / "adapted_weights.npz"))
    base = convert({key: x for key, x in state.items() if key[-2:] not in (".A", ".B")})
    params = flatten_dict(with_lora(base, InitSpec("x", 1, 4, 3), 0))
    apply = jax.jit(Morph(ModelSpec(16, 1, 2, 4, 32, 4, 16, 2, 2, 6, 40, "bilinear")).apply)
    cases = np.load(REFERENCE / "adapted_cases.npz")

    def error():
        y = apply({"params": merged(unflatten_dict(params))}, cases["plane_input"])
        return relative_error(y[:, -1], cases["plane_next_frame"])

    jax.tree.map(np.testing.assert_array_equal, merged(unflatten_dict(params)), base)
    assert error() > 1e-3
    adapters = [path for path in params if path[0] == "lora"]
    assert len(adapters) == sum(key[-2:] in (".A", ".B") for key in state)
    for path in adapters:
        layer = {"mlp_in": "mlp.0", "mlp_out": "mlp.3"}.get(path[2])
        layer = layer or f"axial_attn.attn_{path[2][-1]}.{path[3][0]}"
        theirs = state[f"transformer_blocks.0.{layer}.{path[-1].upper()}"].T
        assert theirs.shape == params[path].shape
        params[path] = theirs
    assert error() < 1e-5


def test_each_level_trains_more_and_frozen_weights_have_no_optimiser_state(pair):
    first = {"lora", "position", "decoder_norm", "block_0"}
    for level, branches in enumerate([set(), {"embedding"}, {"embedding", "decoder"}], start=1):
        start = begun(pair, FOUNDATION, init__level=level)
        manifest, params = start.manifest, start.params
        workload = Workload(manifest.config, {"exp": (7, 10)}, manifest.fields)
        moments = workload.step(*stages_of(manifest.config)).start(params, {})[0].optimizer[0].mu
        assert set(moments) == first | branches
        assert set(moments["block_0"]) == {"attention_norm", "mlp_norm"}
    params = begun(pair, FOUNDATION).params
    assert "lora" not in params and trainable(params, 4) is params


def test_a_lora_run_from_the_foundation_model_freezes_resumes_and_exports(pair, tmp_path):
    run, source = tmp_path / "run", shutil.copy(FOUNDATION, tmp_path)
    flags = (
        f"--config.init.source={source}",
        "--config.init.level=1",
        "--config.model.field_heads=4",
    )
    main(command("exp_only:morph", pair, run, *flags))
    model = simreal_jax.load(run)
    before = flatten_dict(simreal_jax.from_torch(FOUNDATION, heads=2, field_heads=4)[1])
    after, trained = flatten_dict(model.params), flatten_dict(trainable(model.params, 1))
    assert len(before[("position",)]) == 1 and after[("position",)].shape == (4, 24, 16)
    for path, old in before.items():
        assert (np.asarray(after[path]).tobytes() == np.asarray(old).tobytes()) != (path in trained)
    assert np.abs(after["lora", "block_0", "mlp_in", "b"]).min() > 0

    (tmp_path / "foundation.pth").unlink()  # resuming needs only the run
    main(command("exp_only:morph", pair, unfinished(run, tmp_path / "again", 4), *flags))
    assert_same_weights(simreal_jax.load(tmp_path / "again"), model)

    for suffix in ("pth", "npz"):
        main(["export", str(run), f"--out={tmp_path}/model.{suffix}"])
    exported = simreal_jax.from_torch(tmp_path / "model.pth", heads=2, field_heads=4)[1]
    jax.tree.map(np.testing.assert_array_equal, exported, merged(model.params))
    assert_same_weights(simreal_jax.load(tmp_path / "model.npz"), model)
    assert str(tmp_path) not in str(np.load(tmp_path / "model.npz")["about"])


@pytest.mark.parametrize("protocol", ["joint:morph", "sim_only:tuned"])
def test_a_run_begins_as_the_same_function_on_other_data(trained, tmp_path, protocol):
    scaled = {name: 3 * x for name, x in waves("uvw", seed=5).items()}
    store = write_store(tmp_path / "store", exp={"other": scaled})
    start = begun(store, trained(protocol), "S")
    ours, theirs = Predictor(start), simreal_jax.load(trained(protocol))
    assert ours.fields == ("u", "v", "p", "w") and ours.inferable == theirs.inferable
    window = waves("uvp", frames=4)
    assert_fields(ours(window, force=True), theirs(window), atol=1e-5)


def test_a_released_model_is_fetched_by_name(pair, monkeypatch, refused, tmp_path):
    asked = []

    def download(repository, file):
        asked.append(f"{repository}/{file}")
        if "-S-" in file:
            raise OSError("offline")
        return FOUNDATION

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    assert begun(pair, "MORPH-ti").manifest.config.model.patch == 8
    assert asked == ["mahindrautela/MORPH/models/FM/morph-Ti-FM-max_ar1_ep225.pth"]
    flag = "--config.init.source=morph-S"
    assert "HF_ENDPOINT" in refused(*command("joint", pair, tmp_path / "run", flag))


@pytest.mark.parametrize(
    ("name", "file", "address"),
    [
        ("poseidon-T", "poseidon.bin", "camlab-ethz/Poseidon-T/pytorch_model.bin"),
        ("polymathic-ai/walrus", "walrus.pt", "polymathic-ai/walrus/walrus.pt"),
        ("dpot-S", "dpot.pth", "hzk17/DPOT/model_S.pth"),
    ],
)
def test_a_run_begins_with_every_published_weight(pair, monkeypatch, name, file, address):
    def download(*parts):
        assert "/".join(parts) == address
        return REFERENCE / file

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    start = begun(pair, name, data__frames=3, init__level=1)
    model, params = read_checkpoint(REFERENCE / file, None, start.fitted.statistics.names, 3)
    assert start.manifest.config.model.architecture == model.architecture
    jax.tree.map(np.testing.assert_array_equal, merged(start.params), params)
    assert {"mlp_in", "mlp_out"} <= start.params["lora"]["block_0"].keys()


def test_sources_that_cannot_serve_are_refused(pair, trained, refused, tmp_path):
    def message(source, *flags):
        flags = f"--config.init.source={source}", "--config.model.dropout=0", *flags
        return refused(*command("joint", pair, tmp_path / "run", *flags))

    assert "does not exist" in message(tmp_path / "nothing.pth")
    assert "--config.data.frames=4" in message(trained("sim_only:tuned"), "--config.data.frames=5")
    assert "data.parameters" in message(trained("sim_only"), "--config.data.parameters=Re")
    assert "init.level at 4" in message(trained("exp_only:tuned,fno"), "--config.init.level=2")
