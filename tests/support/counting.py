"""The product's assertions on counts, for tests whose sender may fall behind on a busy runner."""

from mcastlab import testing
from mcastlab.results.parts import REMARKS

_OF_PACE = {
    "sender_short",
    "uneven_pacing",
    "emulated_cpu",
    "cpu_saturated",
    "cpu_paused",
    "impairer_late",
}


def _despite_pace(assertion):
    def check(trial, *arguments, **keywords):
        is_valid = trial.valid or {warning.code for warning in trial.warnings} <= {
            *_OF_PACE,
            *REMARKS,
        }
        assertion(trial.model_copy(update={"valid": is_valid}), *arguments, **keywords)

    return check


assert_delivered = _despite_pace(testing.assert_delivered)
assert_outage = _despite_pace(testing.assert_outage)
assert_unwanted = _despite_pace(testing.assert_unwanted)
