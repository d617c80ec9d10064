"""Whether a run may be called leak-free."""

import contextlib
import json
from typing import NamedTuple

from jfer.evaluation.audit import audit_fit, needs_audit
from jfer.evaluation.experiment import Experiment
from jfer.evaluation.resuming import AUDIT
from jfer.storage import write_atomically
from jfer.types import Progress, no_progress

_FITTED_ON_ALL = (
    "protocol.fit_on is 'all', so features were learned or selected on the test samples too. "
    "The scores do not estimate performance on new people."
)
_TRAINED_ELSEWHERE = (
    "TRAINING DATA UNKNOWN: jfer cannot know what this model was trained on. If that included "
    "these samples or these people, the scores are inflated."
)


class LeakCheck(NamedTuple):
    """What is known of a run's leaks.

    Attributes:
        leak: why the run is not leak-free, if that is so.
        is_audited: whether a user's own fit was checked.
        is_unknown: whether the model was trained elsewhere, so that nothing can be checked.
    """

    leak: str = ""
    is_audited: bool = False
    is_unknown: bool = False

    @property
    def is_leak_free(self) -> bool | None:
        """None where jfer cannot know."""
        return None if self.is_unknown else not self.leak

    @property
    def notes(self) -> list[str]:
        if self.is_unknown:
            return [_TRAINED_ELSEWHERE]
        return [f"NOT LEAK-FREE: {self.leak}"] if self.leak else []


def check_for_leaks(experiment: Experiment, progress: Progress) -> LeakCheck:
    """Audit a user's own fit, unless the run's folder has the verdict already."""
    method, file = experiment.method, experiment.folder / AUDIT
    if not method.learns:
        return LeakCheck(is_unknown=True)
    if not method.protocol.is_leak_free:
        return LeakCheck(_FITTED_ON_ALL)
    if not needs_audit(method):
        return LeakCheck()
    with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
        return LeakCheck(json.loads(file.read_bytes())["leak"], is_audited=True)
    progress("Auditing the fit", 0, 1)
    leak = audit_fit(experiment.runner(no_progress), experiment.plan.folds)
    write_atomically(file, json.dumps({"leak": leak}))
    progress("Auditing the fit", 1, 1)
    return LeakCheck(leak, is_audited=True)
