"""The case's methods about decoding: grammars, the schema review and live experiments."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from forensics.domain.errors import BadArgument
from forensics.domain.exchange import Json
from forensics.store.database import Database
from forensics.views.progress import progress_bar, tell

if TYPE_CHECKING:
    from forensics.decoding_results import Constraints, Experiment, SchemaReview
    from forensics.results import Finding


class DecodingMethods:
    _database: Database

    if TYPE_CHECKING:

        def _keys(self, exchange: str | int) -> list[int]: ...

        def finding(self, rank: int) -> Finding: ...

    def constraints(self, *, engine: str | None = None) -> "Constraints":
        """One row for each exchange: the strict level whose grammar would have blocked its fault.

        `engine` names an installed vLLM whose grammars to use in place of each deployment's own.
        """
        from forensics.decoding_results import Constraints
        from forensics.experiments.constraints import check_constraints
        from forensics.views.decoding import what_if

        with progress_bar("Checking grammars") as progress:
            checks = check_constraints(self._database, engine, progress)
        return Constraints._of(checks, what_if(self._database, checks))

    def schemas(self, *, tokenizer: str | Path | None = None) -> "SchemaReview":
        """Review the logged tools. With the model's `tokenizer`, masks are timed on its vocabulary."""
        from forensics.analysis.schema_review import review_schemas
        from forensics.decoding_results import SchemaReview

        with progress_bar("Probing schemas") as progress:
            return SchemaReview(review_schemas(self._database, tokenizer, progress))

    def regenerate(
        self,
        base_url: str,
        exchanges: Iterable[str | int] | str | int | None = None,
        *,
        finding: int | None = None,
        limit: int = 20,
        arms: Iterable[str] | None = None,
        seeds: int = 5,
        model: str | None = None,
        template: str | Path | None = None,
        sampling: Json | None = None,
        max_tokens: int | None = None,
        tools: list[Json] | str | Path | None = None,
        system: str | None = None,
        other_model: str | None = None,
        other_url: str | None = None,
        other_template: str | Path | None = None,
        concurrency: int = 2,
        timeout: float = 300,
        dry_run: bool = False,
    ) -> "Experiment":
        """Send exchanges to your server again, in arms that each change one thing.

        Without `exchanges`, up to `limit` failures are chosen: of one `finding`, or of all. The
        arguments from `template` to `other_template` each give the change of one arm. A key is
        read from FORENSICS_API_KEY. Run it again to go on after an interruption.
        """
        from forensics.analysis.arm_rates import Results
        from forensics.decoding_results import Experiment
        from forensics.experiments.regeneration import ledger, request
        from forensics.experiments.regeneration.running import Plan

        request.check_numbers(limit=limit, seeds=seeds, concurrency=concurrency, timeout=timeout)
        changes = request.checked_changes(
            arms, template, sampling, max_tokens, tools, system, other_model, other_template
        )
        keys = self._to_regenerate(exchanges, finding, limit)
        with request.connected(base_url, model, other_url, other_model, timeout) as targets:
            plan = Plan(self._database, keys, changes, seeds, targets)
            tell(note := request.announcement(plan, seeds))
            if dry_run:
                return Experiment(Results([], [], note))
            with progress_bar("Generating") as progress:
                plan.carry_out(concurrency, progress)
        return Experiment(Results(ledger.conclusions(self._database, keys), plan.stored(), note))

    def _to_regenerate(
        self, exchanges: Iterable[str | int] | str | int | None, finding: int | None, limit: int
    ) -> list[int]:
        from forensics.experiments.regeneration.ledger import worth_regenerating

        if exchanges is None:
            found = None if finding is None else self.finding(finding)
            return worth_regenerating(self._database, limit, found)
        if finding is not None:
            raise BadArgument("Give `exchanges` (--id) or a `finding`, and not both.")
        if isinstance(exchanges, str) or not isinstance(exchanges, Iterable):
            exchanges = [exchanges]
        return sorted({key for exchange in exchanges for key in self._keys(exchange)})

    def experiment(self, recording: str | Path | None = None) -> "Experiment":
        """All that `regenerate` has stored in this case, or a `recording`, which changes nothing."""
        from forensics.analysis.arm_rates import Results
        from forensics.decoding_results import Experiment
        from forensics.experiments.regeneration import ledger
        from forensics.experiments.regeneration.recording import read_recording

        if recording is None:
            database = self._database
            return Experiment(Results(ledger.conclusions(database), ledger.generations(database)))
        where, conclusions, generations = read_recording(Path(recording).expanduser())
        return Experiment(Results(conclusions, generations, recorded=where))
