"""Compiling, and what it costs the process in time and in memory."""

import ctypes
import platform

import jax

from simreal_jax.data.store import cache_folder


def cache_compilations() -> None:
    """Lets a resumed or repeated run skip compiling, unless JAX has another cache already.

    Only the first of several hosts would write it, and then skip work that the others wait for.
    """
    if (
        jax.config.values["jax_compilation_cache_dir"] is None
        and not jax.distributed.is_initialized()
    ):
        jax.config.update("jax_compilation_cache_dir", str(cache_folder() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def compile_lowered(lowered: jax.stages.Lowered) -> jax.stages.Compiled:
    """Compiles, with cuBLAS for the matmuls if XLA cannot tile its own fused ones for a GPU.

    That happens on some grids when XLA cannot time the choices, as for a GPU that is not there.
    """
    try:
        return lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if "output tile sizes" not in str(error):
            raise
    return lowered.compile({"xla_gpu_enable_triton_gemm": False})


def release_freed_memory() -> None:
    """Returns to the system the hundreds of megabytes that glibc keeps after XLA has compiled."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
