"""The case's methods about comparing."""

from forensics.store.database import Database


class ComparisonMethods:
    _database: Database
