"""The costly parts of a transformer block, each in a plain version and in a fused one.

`attention.py` and `mlp.py` are plain JAX, and define the results. `heads.py` has the matmuls of the
first, and `strided.py` is its plain form for GPUs. `fused_attention.py` and `fused_mlp.py` give the
same results from kernels for Hopper GPUs, built on `hopper.py`. `shapes.py` says which models they
cover.
"""
