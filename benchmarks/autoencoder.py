"""Training every fold's two autoencoders, beside PyTorch in channels-last with fused Adam.

The peer trains a few of the models, and its time is scaled up by the number of steps.
"""

import functools

import numpy as np
lazy import jax
lazy import torch
lazy from torch import nn

from benchmarks.timing import CORES, in_new_process, processes, row, timed
lazy from jfer.config import TrainSettings
lazy from jfer.methods.flow.flow_autoencoder import AutoencoderSettings
lazy from jfer.training.batches import Job
lazy from jfer.training.loop import train_jobs

CASES = [(442, 68, 28), (180, 10, 28), (150, 7, 48)]  # clips, subjects, side
BATCH = 32


def torch_loss(images, epochs, threads):
    """Train one model; return the mean loss of its last epoch."""
    torch.set_num_threads(threads)
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    layers = []
    for inputs, outputs in [(1, 16), (16, 8)]:
        layers += [nn.Conv2d(inputs, outputs, 3, padding=1), nn.MaxPool2d(2), nn.ReLU()]
    for inputs, outputs in [(8, 8), (8, 16)]:
        layers += [
            nn.Upsample(scale_factor=2),
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.ReLU(True),
        ]
    model = nn.Sequential(*layers, nn.Conv2d(16, 1, 3, padding=1), nn.Sigmoid())
    model.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3, fused=True)

    data = torch.from_numpy(images)[:, None].to(device)
    for _ in range(epochs):
        order = torch.randperm(len(data), device=device)
        losses = []
        for rows in torch.cat([order, order[: -len(data) % BATCH]]).split(BATCH):
            batch = data[rows].contiguous(memory_format=torch.channels_last)
            losses.append(nn.functional.mse_loss(model(batch), batch))
            optimizer.zero_grad()
            losses[-1].backward()
            optimizer.step()
    return torch.stack(losses).mean().item()


def torch_with_own_threads(images, epochs):
    return timed(lambda: torch_loss(images, epochs, CORES)).seconds


def measure(case):
    clips, subjects, side = case
    on_cpu = jax.default_backend() == "cpu"
    epochs = max(3, 200 // subjects) if on_cpu else 600
    images = np.random.default_rng(0).random((clips, side, side), np.float32)
    ids = np.arange(clips)
    jobs = [
        Job.of(0, ids.astype(str), ids % subjects != subject, component)
        for subject in range(subjects)
        for component in "uv"
    ]
    settings = TrainSettings(epochs=epochs, batch_size=BATCH)
    ours = timed(lambda: list(train_jobs(AutoencoderSettings(), jobs, images, settings)))

    one_fold, peer_epochs = images[jobs[0].rows], 10
    per_model = in_new_process(torch_with_own_threads, one_fold, peer_epochs)
    if on_cpu:
        train = functools.partial(torch_loss, epochs=peer_epochs, threads=1)
        with processes() as pool:
            model_per_core = timed(lambda: list(pool.map(train, [one_fold] * CORES)))
        per_model = min(per_model, model_per_core.seconds / CORES)

    steps = epochs * sum(job.steps_per_epoch(BATCH) for job in jobs)
    peer = steps * per_model / (peer_epochs * jobs[0].steps_per_epoch(BATCH))
    return row(
        f"{len(jobs)} autoencoders, {clips} flows of {side}×{side}, per step", ours, peer, steps
    )
