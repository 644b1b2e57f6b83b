"""What a run asks for, known before it starts."""

from simreal_jax.config.specs import DOMAINS, PROTOCOLS, RunSpec
from simreal_jax.data.sources import wake
from simreal_jax.data.store import open_store
from simreal_jax.errors import location
from simreal_jax.models.flops import training_flops
from simreal_jax.study.plan import Job

# RealPDEBench's grids at its default strides and its counts of fields, until a store is made.
_GRIDS = {"fsi": (64, 64), "combustion": (64, 64)}
_FIELDS = {"combustion": {"sim": 16, "exp": 1}}
_USUAL_GRID, _USUAL_FIELDS = (64, 128), {"sim": 3, "exp": 2}


def budget(spec: RunSpec, skipped: int = 0) -> dict[str, int]:
    """The "updates" of all but the first `skipped` stages, and the batches of each domain."""
    stages = list(PROTOCOLS[spec.protocol].values())[skipped:]
    batches = {d: spec.steps * sum(d in weights for weights in stages) for d in DOMAINS}
    return {"updates": spec.steps * len(stages), **batches}


def job_budget(job: Job) -> dict[str, int]:
    """Without a first stage that another job trains."""
    return budget(job.spec, skipped=1 if job.first_stage else 0)


def awaits_store(spec: RunSpec) -> bool:
    """Whether this is a scenario that has not been prepared."""
    return bool(spec.scenario) and not location(spec.data.store).exists()


def job_flops(job: Job) -> float:
    """The useful arithmetic of the job's updates."""
    spec, batches = job.spec, job_budget(job)
    shapes = _shapes(spec)
    most = max((fields for _, fields in shapes.values()), default=0)
    total = 0.0
    for domain, (grid, fields) in shapes.items():
        planes = (most if spec.data.zero_fill else fields) + len(spec.data.parameters)
        window = training_flops(spec.model, spec.data.frames, grid, planes)
        total += batches[domain] * spec.batch_size * window
    return total


def _shapes(spec: RunSpec) -> dict[str, tuple[tuple[int, int], int]]:
    """By domain, the grid and the number of fields."""
    if awaits_store(spec):
        grid = _GRIDS.get(spec.scenario, _USUAL_GRID)
        return {d: (grid, count) for d, count in _FIELDS.get(spec.scenario, _USUAL_FIELDS).items()}
    store = open_store(spec.data.store or wake.wake_store())
    infos = {d: store.info(d, store.names(d)[0]) for d in store.domains}
    return {d: (info.grid, len(info.fields)) for d, info in infos.items()}
