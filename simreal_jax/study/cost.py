"""The cost of a run in updates, batches and FLOPs, computed before it starts."""

from simreal_jax.config.specs import DOMAINS, RunSpec
from simreal_jax.config.stages import stages_of
from simreal_jax.data.store import open_store
from simreal_jax.errors import location
from simreal_jax.sources.datasets import store_path
from simreal_jax.study.plan import Job
from simreal_jax.training.origin import with_its_model
from simreal_jax.training.workload import Workload


def budget(spec: RunSpec, skipped: int = 0) -> dict[str, int]:
    """The number of updates and of each domain's batches, without the first `skipped` stages."""
    stages = [stage for stage in stages_of(spec)[skipped:] if stage.weights]
    batches = {d: sum(stage.steps for stage in stages if d in stage.weights) for d in DOMAINS}
    return {"updates": sum(stage.steps for stage in stages), **batches}


def awaits_store(spec: RunSpec) -> bool:
    """Whether the run needs a RealPDEBench scenario whose store has not been prepared yet."""
    return bool(spec.scenario) and not location(spec.data.store).exists()


def job_flops(job: Job) -> float:
    """The model FLOPs of the job's updates, without the stages that another job trains."""
    workload, batches = _workload(with_its_model(job.spec)), budget(job.spec, job.shared)
    return sum(batches[domain] * workload.batch_flops(domain) for domain in workload.fields)


def _workload(spec: RunSpec) -> Workload:
    """The run's workload. It does not split the store, which would fail if that is too short."""
    if awaits_store(spec):
        return Workload.of_scenario(spec, spec.scenario)
    store = open_store(store_path(spec.data))
    infos = {d: store.info(d, store.names(d)[0]) for d in store.domains}
    grids = {domain: info.grid for domain, info in infos.items()}
    return Workload(spec, grids, {domain: info.fields for domain, info in infos.items()})
