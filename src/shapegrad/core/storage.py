"""The memory under tensors. Each block has one `Storage`, made at first need, which all arrays on it share.

It knows three things:

- When it was written. Whatever writes to a tensor's memory calls `mark_written`, as every op does.
- Who else can reach it. An array that we `lend` carries a lease, which lives as long as any view of it. Memory that we
  `borrow` has a foreign owner, until nothing refers to it but tensors. Either makes it *exposed*, to reads unseen.
  Unless the lease is read-only it is also *volatile*: it may be written unseen, so no copy of it can be trusted.
- Where its newest values are. While a device has them, the host's memory is `stale`, and `fetch` brings them back.
"""

from shapegrad.core._dispatch import (
    Storage,
    Watch,
    borrow,
    fetch,
    lend,
    owner,
    span,
    stale,
    storage_of,
    storages,
    view_at,
)

__all__ = ["Storage", "Watch", "borrow", "fetch", "lend", "owner", "span", "stale", "storage_of", "storages", "view_at"]
