"""What a run asks for, known before it starts."""

from simreal_jax.config.specs import DOMAINS, PROTOCOLS, RunSpec
from simreal_jax.data.sources import wake
from simreal_jax.data.store import open_store
from simreal_jax.errors import location
from simreal_jax.study.plan import Job
from simreal_jax.training.workload import Workload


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
    workload, batches = _workload(job.spec), job_budget(job)
    return sum(batches[domain] * workload.batch_flops(domain) for domain in workload.fields)


def _workload(spec: RunSpec) -> Workload:
    """Without splitting the store, which may yet prove too short."""
    if awaits_store(spec):
        return Workload.of_scenario(spec, spec.scenario)
    store = open_store(spec.data.store or wake.wake_store())
    infos = {d: store.info(d, store.names(d)[0]) for d in store.domains}
    return Workload(
        spec, {d: t.grid for d, t in infos.items()}, {d: t.fields for d, t in infos.items()}
    )
