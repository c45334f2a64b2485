"""Tables as programs, spreadsheets and people write them."""

from podyard_loadtest.tables.cells import Unreadable
from podyard_loadtest.tables.reading import Layout, fill, find_table, key, read_text
from podyard_loadtest.tables.table import Table

__all__ = ["Layout", "Table", "Unreadable", "fill", "find_table", "key", "read_text"]
