import jax
import pytest

from simreal_jax.config import get_config
from simreal_jax.config.checking import check
from simreal_jax.config.workdirs import default_workdir
from simreal_jax.main import main
from tests.support import ROOT, waves, write_store

JOINT = f"--config={ROOT}/configs/joint.py"


@pytest.fixture(autouse=True)
def nothing_compiles_or_is_written(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    compiled = []

    def listen(event, *_, **__):
        if "compile" in event:
            compiled.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield
    jax.monitoring.unregister_event_duration_listener(listen)
    assert not compiled and not list((tmp_path / "cwd").iterdir())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([f"{JOINT}:cilinder"], "Did you mean 'cylinder'?"),
        ([f"{JOINT}:Ti,S"], "Keep one"),
        ([f"{JOINT}:fsi"], "simreal prepare fsi --store stores/fsi"),
        ([f"{JOINT}:foil", "--config.data.store=a b"], "simreal prepare foil --store 'a b'"),
        ([JOINT, "--config.scenario=foil"], "joint:foil"),
        ([JOINT, "--config.step=5"], "Did you mean 'steps'?"),
        ([JOINT, "--config.data=5"], "Unknown config key 'data'"),
        ([JOINT, "config.steps=5"], "--config.KEY=VALUE"),
        ([JOINT, "--config.steps", "many"], "whole number"),
        ([JOINT, "--config.batch_size=0"], "more than zero"),
        ([JOINT, "--config.learning_rate=nan"], "more than zero"),
        ([JOINT, "--config.precision=fp16"], "auto, float32, bfloat16"),
        ([JOINT, "--config.model.heads=5"], "divisor"),
        ([JOINT, "--config.data.store=nowhere"], "simreal import"),
        ([JOINT, "--config.data.store=example://bucket/store"], "local"),
        ([JOINT, "--config.data.frames=100"], "frames=60 or less"),
        (["--config=absent.py"], "configs/joint.py"),
    ],
)
def test_a_mistake_gets_advice(refused, arguments, message):
    assert message in refused(*arguments, entry=main)


@pytest.mark.parametrize(
    ("domains", "setting", "message"),
    [
        ({"sim": waves("uvp")}, "seed=0", "--domain exp FILE...`, or use the sim_only"),
        ({"sim": waves("u"), "exp": waves("u", 15)}, "seed=0", "--config.data.frames=2 or less"),
        ({"sim": waves("u"), "exp": waves(["Vx"])}, "seed=0", "share no field"),
        ({"sim": waves("u"), "exp": waves("u")}, "data.parameters=Hz", "--parameter NAME=VALUE"),
        ({"sim": waves("uvp"), "exp": waves("u")}, "model.max_fields=2", "max_fields=3"),
    ],
)
def test_an_unfit_store_gets_advice(refused, tmp_path, domains, setting, message):
    store = write_store(tmp_path / "store", **{d: {"a": fields} for d, fields in domains.items()})
    arguments = f"--config.data.store={store}", f"--config.{setting}"
    assert message in refused("train", "joint", *arguments)


def test_a_typo_in_a_config_file_is_named(refused, tmp_path):
    source = (ROOT / "configs/joint.py").read_text(encoding="utf-8")
    edited = source.replace("return", "c =") + "    c.stepz = 5\n    return c\n"
    (tmp_path / "mine.py").write_text(edited, encoding="utf-8")
    assert "stepz" in refused(f"--config={tmp_path}/mine.py", entry=main)
    (tmp_path / "mine.py").write_text("def get_config():\n    return os.sep")
    assert "line 2: NameError" in refused(f"--config={tmp_path}/mine.py", entry=main)
    (tmp_path / "mine.py").write_text("def get_config():\n    pass")
    assert "must return" in refused(f"--config={tmp_path}/mine.py", entry=main)


def test_only_settings_that_change_the_run_change_its_default_folder():
    config = get_config("joint")
    config.checkpoint_every = 7
    assert str(default_workdir(check(config))) == "runs/joint"
    config.seed = 1
    assert str(default_workdir(check(config))).startswith("runs/joint-")
