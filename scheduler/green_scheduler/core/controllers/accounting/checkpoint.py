"""All that a successor needs to carry on the books. This is stored."""

from collections.abc import Set
from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from green_scheduler.core.controllers.accounting.book import NodeEnergyAccount
from green_scheduler.core.controllers.accounting.ledger import MAX_RECORDS, Final
from green_scheduler.core.controllers.accounting.totals import Day

MAX_BOOKS = 10_000


class Checkpoint(Struct, array_like=True):
    """The days hold just what the books have settled, so that a successor counts nothing twice."""

    watermark: float
    days: list[Day]
    books: dict[str, NodeEnergyAccount]
    finals: list[Final] = []  # of closed accounts, whose records have yet to be written
    partial_weeks: list[int] = []  # of which a ConfigMap that could not be read may hold more


def bounded(books: dict[str, NodeEnergyAccount], with_receipts: Set[str]) -> dict[str, NodeEnergyAccount]:
    """In a large cluster, only the accounts with a receipt. The other pods are estimated across a restart."""
    books = dict(islice(books.items(), MAX_BOOKS))
    if sum(len(book.accounts) for book in books.values()) <= MAX_RECORDS:
        return books
    return {
        name: replace(
            book, accounts={uid: book.accounts[uid] for uid in book.accounts if uid in with_receipts}
        )
        for name, book in books.items()
    }
