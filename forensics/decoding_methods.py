"""The case's methods about decoding: grammars, the schema review and live experiments."""

from forensics.store.database import Database


class DecodingMethods:
    _database: Database
