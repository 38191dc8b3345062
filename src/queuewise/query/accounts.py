"""What the site knows of its accounts."""

from __future__ import annotations

from queuewise.errors import StoreError
from queuewise.jobs.accounts import SlurmAccounts
from queuewise.query.machines import machine_of
from queuewise.query.site import Site


def parents_of(site: Site, cluster: str | None) -> dict[str, str]:
    """Return the parent of each account that has one. What the site's machine states beats what Slurm has told."""
    machine = machine_of(site, cluster)
    stated = {name: account.parent for name, account in machine.accounts.items() if account.parent}
    saved = saved_accounts(site, cluster)
    return (saved.parents if saved else {}) | stated


def saved_accounts(site: Site, cluster: str | None) -> SlurmAccounts | None:
    """Return what `collect` has saved of this cluster's accounts."""
    if not site.source.paths:
        return site.store.accounts(cluster or site.only_cluster)
    try:
        return site.store.accounts(cluster)
    except StoreError:
        # Whoever brings a log need not have the right to read the store.
        return None
