"""What each pod cost and saved: `accountant` keeps the books, `totals` the sums, `ledger` the receipts."""
