"""The Joint update in PyTorch, on the model of a lanl/MORPH checkout, for step.py to time."""

import sys
from collections.abc import Callable

import torch
from report import peak_host_bytes

from simreal_jax.training.workload import Workload


def device() -> str:
    """Where PyTorch computes, by the name that JAX gives it."""
    return "gpu" if torch.cuda.is_available() else "cpu"


def trainer(checkout: str, workload: Workload, mode: str) -> Callable[[int], None]:
    """A function that makes n updates.

    The mode "eager" is the model as shipped. "compiled" adds torch.compile and fused Adam, and on
    a GPU also CUDA graphs and TF32. "bfloat16" adds autocast to that. None of them pays for
    augmentation, and all free one domain's activations before they start on the other.
    """
    sys.path.insert(0, checkout)
    from src.utils.vit_conv_xatt_axialatt2 import ViT3DRegression

    spec, size = workload.spec, workload.spec.model
    place, compiled = "cuda" if device() == "gpu" else "cpu", mode != "eager"
    graphs = compiled and place == "cuda"
    if graphs:
        torch.set_float32_matmul_precision("high")
        torch.backends.cudnn.benchmark = True
    model = ViT3DRegression(
        *(size.patch, size.dim, size.depth, size.heads, size.field_heads, size.mlp_dim),
        max_components=size.max_components,
        conv_filter=size.conv_filters,
        max_ar=size.max_frames,
        max_patches=size.max_patches,
        max_fields=size.max_fields,
        dropout=size.dropout,
        emb_dropout=size.dropout,
    ).to(place)
    optimizer = torch.optim.Adam(model.parameters(), spec.learning_rate, fused=compiled or None)

    def risk(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Decodes every frame, where the shipped forward pass returns only the last."""
        with torch.autocast(place, torch.bfloat16, enabled=mode == "bfloat16"):
            _, latent, _ = model(inputs)
            patches = model.decoder(latent, inputs.shape[2], 1, size.patch**2)
        return ((patches.float().flatten() - targets) ** 2).mean()

    if compiled:
        risk = torch.compile(risk, dynamic=False, mode="reduce-overhead" if graphs else None)
    if graphs:  # a graph's replay overwrites its own outputs, so gradients must add up elsewhere
        for weight in model.parameters():
            weight.grad = torch.zeros_like(weight)
    batches = []
    for domain, fields in workload.fields.items():
        shape = (spec.batch_size, spec.data.frames, len(fields), 1, 1, *workload.grids[domain])
        batches.append(
            (torch.randn(shape, device=place), torch.randn(shape, device=place).flatten())
        )

    def updates(count: int) -> None:
        for _ in range(count):
            optimizer.zero_grad(set_to_none=not graphs)
            for batch in batches:
                if graphs:
                    torch.compiler.cudagraph_mark_step_begin()
                risk(*batch).backward()
            optimizer.step()
        if place == "cuda":
            torch.cuda.synchronize()

    return updates


def make_room() -> None:
    """Frees the GPU's cached memory if the other programs need it."""
    if device() == "gpu" and torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[1] / 2:
        torch.cuda.empty_cache()


def peak_bytes() -> int:
    """The most memory that this process has used on its device."""
    return torch.cuda.max_memory_allocated() if device() == "gpu" else peak_host_bytes()
