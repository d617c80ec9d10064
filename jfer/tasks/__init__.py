"""All that depends on the kind of target: reading it, its loss, and its scores.

A fit finds its `Task` in `samples.task`, and asks it instead of naming a loss or a metric.

Training a network, in JAX:

- `task.loss(outputs, targets)` is the default loss of each row, called `task.loss_title`.
- `task.validation_score(outputs, targets)` is a value for each row, called
  `task.validation_title`. The epoch with the highest mean is the best.
- `task.activate(outputs)` turns a network's raw outputs into those that a method returns.
- `task.network_constants(targets)` are a fold's own, such as class weights or the mean of a value.
  `task.loss_arguments` and `task.network_estimates` apply them, and the first hides masked targets.

Choosing on inner splits, and showing scores, in NumPy:

- `task.choose_thresholds(estimates, targets)` takes held-out estimates, and
  `task.thresholded(estimates, thresholds)` gives outputs. Only action units have thresholds.
- `task.decode(outputs)` turns outputs into predictions.
- `task.selection_score(targets, predicted)` scores pooled predictions, and higher is better.
  `predicted` may have leading axes, such as a grid's.
- `task.scores(targets, predicted)` has every metric by its key. `task.headline` is the metric
  that choices are made by, and `task.plain` the one that is easiest to read.
- `task.score_table(pairs)` has the columns of a table for a panel.

Code that is given plain class numbers, and no `Samples`, uses `Classes.numbered(count)`.

>>> import numpy as np
>>> from jfer.tasks.classes import Classes
>>> task, targets = Classes(("joy", "fear")), np.array([0, 0, 1, 1])
>>> task.selection_score(targets, np.array([[0, 0, 1, 1], [0, 1, 0, 1]])).tolist()
[1.0, 0.5]
>>> task.score_table([(targets, np.array([0, 1, 0, 1]))])
{'UF1': array([0.5]), 'UAR': array([0.5]), 'Accuracy': array([0.5])}

Targets with a column for each name share `multi_target.MultiTarget`.

A new task is a module here with a subclass of `Task`, listed in `registry.TASKS`. The bootstrap,
the paired test, sweeps, comparisons and the report then serve it as they are.
"""
