"""All that a successor needs to carry on the books. This is stored."""

from itertools import islice

from msgspec import Struct
from msgspec.structs import replace

from green_scheduler.core.accounting.book import Book
from green_scheduler.core.accounting.ledger import MOST_RECORDS
from green_scheduler.core.accounting.totals import Day

MOST_BOOKS = 10_000


class Checkpoint(Struct, array_like=True):
    """The days hold just what the books have settled, so that a successor counts nothing twice."""

    watermark: float
    days: list[Day]
    books: dict[str, Book]


def bounded(books: dict[str, Book]) -> dict[str, Book]:
    """Accounts with a receipt come first. A pod whose account is left out is estimated across a restart."""
    books = dict(islice(books.items(), MOST_BOOKS))
    if sum(len(book.accounts) for book in books.values()) <= MOST_RECORDS:
        return books
    room, kept = MOST_RECORDS, {}
    for name, book in books.items():
        accounts = dict(islice((each for each in book.accounts.items() if each[1].has_receipt), room))
        room, kept[name] = room - len(accounts), replace(book, accounts=accounts)
    return kept
