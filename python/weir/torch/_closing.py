"""Offers a model that the script has changed since its last step as the job's final model."""

from weir import _core
from weir.torch._finite import all_finite
from weir.torch._weights import Weights

# A smaller change, relative to the largest weight nearby, may be rounding in the exchange. The
# first limit is for a tensor that the script is known to have written to.
_LEAST_WRITTEN_CHANGE = 1e-6
_LEAST_CHANGE = 1e-4


def offer_changes(
    session: _core.Session, weights: Weights, last_step: int, has_tables: bool
) -> None:
    """Offers the whole model if a parameter has changed, and otherwise the changed buffers.

    Forward passes alone change buffers, and that must not replace what other workers have learnt.
    """
    changed = [
        move > (0 if entry.exact else _LEAST_WRITTEN_CHANGE if written else _LEAST_CHANGE)
        for entry, move, written in zip(
            weights.entries, session.measure_move(), weights.written(), strict=True
        )
    ]
    if not any(changed):
        return
    if not all_finite(entry.place.tensor() for entry in weights.entries if entry.finite):
        _core.log(True, "the changes after the last step are dropped, as they are not finite")
        return
    whole = any(entry.trained for entry, each in zip(weights.entries, changed, strict=True) if each)
    if whole and has_tables:
        _core.log(
            True,
            "the script has changed the model after its last step, but the tables keep the rows "
            "of that step, which may not suit the changed weights",
        )
    weights.gather_written(every=True)
    session.offer([whole or each for each in changed], last_step, whole)
