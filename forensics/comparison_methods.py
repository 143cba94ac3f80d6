"""The case's methods about comparing."""

from typing import TYPE_CHECKING, cast

if TYPE_CHECKING:
    from forensics.case import Case
    from forensics.comparison import Comparison, Given


class ComparisonMethods:
    def compare(self, baseline: "Given", candidate: "Given | None" = None) -> "Comparison":
        """Compare two deployments of this case, two logs or two cases, in any mix.

        With one argument, this case is the baseline and the argument is the candidate.
        """
        from forensics.comparison import compare

        return compare(cast("Case", self), baseline, candidate)
