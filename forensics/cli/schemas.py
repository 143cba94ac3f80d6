"""`forensics schemas`."""

from forensics.cli.options import Db, Loading, Paths, RowsFormat, RowStyle, app, loads
from forensics.domain.changed_copy import replace


@app.command()
@loads
def schemas(
    loading: Loading, paths: Paths = None, db: Db = None, format: RowsFormat = RowStyle.table
) -> None:
    """Review the logged tools' schemas, and how grammar backends treat them."""
    from forensics.features.schema_review.result import print_review
    from forensics.views.terminal.rows import print_rows

    # Here the tokenizer also times the masks, which a case file alone allows too.
    case = (loading if paths else replace(loading, tokenizer=None)).case(paths, db)
    review = case.schemas(tokenizer=loading.tokenizer)
    if format == RowStyle.table:
        print_review(review)
    else:
        print_rows(review.remark_rows, format, ())
