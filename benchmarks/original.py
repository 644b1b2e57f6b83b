"""The Joint update in PyTorch, on the model of a lanl/MORPH checkout, for step.py to time."""

import sys
from collections.abc import Callable

import torch
from report import peak_host_bytes

from simreal_jax.training.workload import Workload


def trainer(
    checkout: str, workload: Workload, program: str
) -> tuple[Callable[[int], None], Callable[[], dict]]:
    """A function that makes n updates, and one that gives their precision and peak memory.

    "torch eager" is the model as shipped. "torch compiled" adds torch.compile, and on a GPU
    bfloat16, TF32 and fused Adam. Neither pays for augmentation, and both free one domain's
    activations before they start on the other.
    """
    sys.path.insert(0, checkout)
    from src.utils.vit_conv_xatt_axialatt2 import ViT3DRegression

    spec, size = workload.spec, workload.spec.model
    device = "cuda" if torch.cuda.is_available() else "cpu"
    mixed = program == "torch compiled" and device == "cuda"
    if mixed:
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
    ).to(device)
    optimizer = torch.optim.Adam(model.parameters(), spec.learning_rate, fused=mixed or None)

    def risk(inputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Decodes every frame, where the shipped forward pass returns only the last."""
        with torch.autocast(device, torch.bfloat16, enabled=mixed):
            _, latent, _ = model(inputs)
            patches = model.decoder(latent, inputs.shape[2], 1, size.patch**2)
        return ((patches.float().flatten() - targets) ** 2).mean()

    if program == "torch compiled":
        risk = torch.compile(risk, dynamic=False)
    batches = []
    for domain, fields in workload.fields.items():
        shape = (spec.batch_size, spec.data.frames, len(fields), 1, 1, *workload.grids[domain])
        batches.append(
            (torch.randn(shape, device=device), torch.randn(shape, device=device).flatten())
        )

    def updates(count: int) -> None:
        for _ in range(count):
            optimizer.zero_grad()
            for batch in batches:
                risk(*batch).backward()
            optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()
            if torch.cuda.memory_reserved() > torch.cuda.mem_get_info()[1] / 2:
                torch.cuda.empty_cache()  # the other programs need room for their turns

    def usage() -> dict:
        peak = torch.cuda.max_memory_allocated() if device == "cuda" else peak_host_bytes()
        return {"precision": "bfloat16" if mixed else "float32", "peak_gb": peak / 1e9}

    return updates, usage
