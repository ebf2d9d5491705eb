"""The proof that a cell is right on every triple.

The loop of long multiplication is wired in, and looks each step up in the network's outputs. As
long as every step so far was right, the next one's carry is at most its y. So a network that is
right on those 5,500 inputs is right on numbers of any length.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stifel_factory.core.ranges import RowRange
from stifel_factory.models.cell.long_multiplication import REACHABLE, Verdicts
from stifel_factory.tasks.base.domain import MARGIN, Domain, Proof
from stifel_factory.tasks.triples.domain import TripleDomain

_SHORT_LENGTHS = RowRange(1, 61)


def prove_steps(logits: NDArray[Any], right: NDArray[Any], domain: Domain[Any]) -> Proof | None:
    """`logits` is (inputs, digit or carry, value), and `right` has the true digits and carries."""
    if not (isinstance(domain, TripleDomain) and domain.label in Verdicts._fields):
        return None
    is_right = right[:, :, None] == np.arange(logits.shape[-1])
    own, others = (np.where(flags, logits, -np.inf).max(-1) for flags in (is_right, ~is_right))
    leads = (own - others).min(-1)[REACHABLE]
    if doubtful := int((~(leads >= MARGIN)).sum()):
        return Proof(
            None,
            f"There is no proof: in {doubtful:,} of the {len(leads):,} steps that can occur, the "
            f"right digits do not lead by {MARGIN}.",
        )
    return Proof(
        f"{domain.label} of every triple of positive whole numbers, at every length.",
        f"All {len(leads):,} steps that its wired loop can take are right. The right logit leads "
        f"by at least {leads.min():.2f}, where {MARGIN} is required.",
        short_inputs=TripleDomain(domain.label, _SHORT_LENGTHS),
    )
