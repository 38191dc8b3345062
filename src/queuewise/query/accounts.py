"""What the site knows of its accounts."""

from __future__ import annotations

from queuewise.query.machines import load_machine
from queuewise.query.site import Site
from queuewise.query.source import paths_in


def parents_of(site: Site, cluster: str | None) -> dict[str, str]:
    """Return the parent of each account that has one."""
    machine = load_machine(site, paths_in(site.settings.of_cluster(cluster).machine or ()), cluster).machine
    return {name: account.parent for name, account in machine.accounts.items() if account.parent}
