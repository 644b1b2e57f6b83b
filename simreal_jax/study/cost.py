"""What a run asks for, known before it starts."""

from simreal_jax.config.specs import DOMAINS, RunSpec
from simreal_jax.config.stages import stages_of
from simreal_jax.data.store import open_store
from simreal_jax.errors import location
from simreal_jax.sources import wake
from simreal_jax.study.plan import Job
from simreal_jax.training.origin import with_its_model
from simreal_jax.training.workload import Workload


def budget(spec: RunSpec, skipped: int = 0) -> dict[str, int]:
    """The "updates" of all but the first `skipped` stages, and the batches of each domain."""
    plans = [plan for plan in stages_of(spec)[skipped:] if plan.weights]
    batches = {d: sum(plan.steps for plan in plans if d in plan.weights) for d in DOMAINS}
    return {"updates": sum(plan.steps for plan in plans), **batches}


def job_budget(job: Job) -> dict[str, int]:
    """Without the stages that another job trains."""
    return budget(job.spec, job.shared)


def awaits_store(spec: RunSpec) -> bool:
    """Whether this is a scenario that has not been prepared."""
    return bool(spec.scenario) and not location(spec.data.store).exists()


def job_flops(job: Job) -> float:
    """The useful arithmetic of the job's updates."""
    workload, batches = _workload(with_its_model(job.spec)), job_budget(job)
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
