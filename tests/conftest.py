import gc
import itertools
import os
import shutil
import types

import jax
import pytest

from simreal_jax import open_store
from simreal_jax.cli.app import main
from simreal_jax.data.locks import lock
from simreal_jax.training.workload import Workload
from tests.support import ROOT, command, write_pair

# These make compiling quicker. XLA reads them as it starts, also in the processes that tests start.
os.environ["XLA_FLAGS"] = (
    "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
)
gc.set_threshold(100_000, 50, 100)  # tracing makes millions of objects, and few of them in cycles
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


def pytest_configure():
    """Each worker keeps to one core, so that the thread pools of XLA and BLAS do not compete."""
    if worker := os.environ.get("PYTEST_XDIST_WORKER"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[int(worker.removeprefix("gw")) % len(cores)]})


def pytest_collection_modifyitems(items):
    """The longest tests come first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name != "training")


@pytest.fixture(scope="session")
def common(tmp_path_factory):
    """A folder that all workers share."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if "PYTEST_XDIST_WORKER" in os.environ else base


@pytest.fixture(scope="session")
def once(common):
    """once(name, make) is the path that `make(path)` wrote, in whichever worker came first."""

    def made(name, make):
        path, done = common / name, common / f"{name}.done"
        with lock(common / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(path, ignore_errors=True)
                make(path)
                done.touch()
        return path

    return made


@pytest.fixture(scope="session", autouse=True)
def caches(common):
    """Keeps the user's cache untouched, and lets equal programs compile once."""
    folder = common / "cache"
    settings = {
        "jax_compilation_cache_dir": os.environ.get(
            "JAX_COMPILATION_CACHE_DIR", str(common / "jax")
        ),
        "jax_persistent_cache_min_compile_time_secs": 0,
        "jax_disable_most_optimizations": True,  # halves the time to compile
        "jax_include_full_tracebacks_in_locations": False,
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder))
        for name, value in settings.items():
            jax.config.update(name, value)
            patch.setenv(name.upper(), str(value))
        yield


@pytest.fixture(scope="session", autouse=True)
def steps_traced_once():
    """Many tests train the same tiny run, and tracing its step is most of their time."""
    compile_step, steps = Workload.compiled, {}

    def compiled(workload, step):
        """A step is frozen, so its fields and its arguments' shapes decide the whole program."""
        key = step.objective, repr([step, workload.arguments(step)])
        if key not in steps:
            steps[key] = compile_step(workload, step)
        return steps[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Workload, "compiled", compiled)
        yield


@pytest.fixture
def unrendered(monkeypatch):
    """Figures are built but not turned into pixels, which is most of a report's time."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.fixture(scope="module")
def optimised():
    """For a module whose programs run for longer than they compile."""
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session")
def pair(once):
    return once("pair", lambda folder: write_pair(folder / "store")) / "store"


@pytest.fixture(scope="session")
def trained(pair, once):
    """The work directory of a tiny finished run of a protocol. Copy it before you change it."""

    def workdir(protocol):
        return once(protocol.replace(":", "-"), lambda run: main(command(protocol, pair, run)))

    return workdir


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """After it is called, networks are built for an A100. They still run here."""
    gpu = types.SimpleNamespace(platform="gpu", compute_capability="8.0")
    stand_in = types.SimpleNamespace(local_devices=lambda: [gpu])
    return lambda: monkeypatch.setattr("simreal_jax.models.architectures.jax", stand_in)


@pytest.fixture
def refused(capsys):
    """Runs a command that must exit with status 2, and returns its message."""

    def message(*arguments, entry=main):
        with pytest.raises(SystemExit) as exit:
            entry([str(argument) for argument in arguments])
        assert exit.value.code == 2
        return capsys.readouterr().err.strip().splitlines()[-1]

    return message


@pytest.fixture
def imported(tmp_path):
    """Imports one PATH, with flags, into a new store, and returns its fields and description."""
    numbers = itertools.count()

    def trajectory(*arguments):
        path = tmp_path / f"store{next(numbers)}"
        main(["import", f"--store={path}", "--domain=exp", *map(str, arguments)])
        store = open_store(path)
        (name,) = store.names("exp")
        return store.read("exp", name), store.info("exp", name)

    return trajectory


@pytest.fixture
def not_imported(tmp_path, refused):
    """The message for an import that must fail and leave nothing behind."""

    def message(*arguments):
        text = refused("import", "--store", tmp_path / "none", "--domain=exp", *arguments)
        assert not (tmp_path / "none").exists()
        return text

    return message
