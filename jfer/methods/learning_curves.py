"""What a run keeps and shows of a network's training."""

from collections.abc import Sequence

import numpy as np

from jfer.reports.panels import Curves, Panel
from jfer.tasks.task import Task
from jfer.training.logs import best_epoch
from jfer.training.loop import Trained
from jfer.types import Details


def training_details(trained: Trained) -> Details:
    """The losses and, if rows were held out, their results and the kept epoch, counted from 1."""
    if trained.validation is None:
        return {"losses": trained.losses}
    epoch = np.asarray(best_epoch(trained.validation) + 1)
    return {"losses": trained.losses, "validation": trained.validation, "epoch": epoch}


def training_curves(details: Sequence[Details], task: Task, loss_title: str = "") -> list[Panel]:
    """The panels of each fold's `training_details`. The loss is the task's, unless named."""
    losses = {"Training": np.stack([fold["losses"] for fold in details])}
    epochs = np.arange(losses["Training"].shape[1]) + 1
    validations = [fold["validation"] for fold in details if "validation" in fold]
    score_panels = []
    if validations:
        losses["Validation"], scores = np.moveaxis(np.stack(validations), -1, 0)
        score_panels.append(
            Curves(
                f"Validation {task.validation_title.lower()}",
                "On training subjects that were held back. Each fold keeps its best epoch.",
                "Epoch",
                task.validation_title,
                epochs,
                {"Validation": scores},
            )
        )
    caption = "Each fold, and their median. Dropout is on in training."
    loss_panel = Curves("Loss", caption, "Epoch", loss_title or task.loss_title, epochs, losses)
    return [loss_panel, *score_panels]
