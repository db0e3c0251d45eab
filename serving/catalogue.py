"""Finds the manifest of a bundle that a verdict names."""

import contextlib
import functools
from collections.abc import Iterable
from pathlib import Path

from forewarn.schemas.errors import ForewarnError
from forewarn.serving.bundle import DEFAULT_BUNDLE, identify
from forewarn.serving.manifest import Manifest
from forewarn.serving.store import BundleStore, StoreUnavailable


class Catalogue:
    """Of the bundles in a store, the workers' own, and the default one."""

    def __init__(self, store: BundleStore | None, auditor: Path | None) -> None:
        self._store = store
        self._auditor = auditor

    def of(self, bundle_id: str) -> Manifest | None:
        """None for one that is nowhere to be found. Raises StoreUnavailable."""
        if bundle_id not in self.known and self._store is not None:
            try:
                self.known[bundle_id] = self._store.manifest(bundle_id)
            except StoreUnavailable:
                raise
            except ForewarnError:
                return None
        return self.known.get(bundle_id)

    def serving(self, fleets: Iterable[str]) -> dict[str, str | None]:
        """The ids of those that audit these fleets' new runs. None for one that is not found."""
        promotions = self._store.promotions() if self._store else []
        promoted = {promotion.fleet: promotion.bundle for promotion in promotions}
        return {fleet: promoted.get(fleet) or self._own for fleet in fleets}

    @functools.cached_property
    def _own(self) -> str | None:
        with contextlib.suppress(ForewarnError):
            return identify(self._auditor or DEFAULT_BUNDLE)[0]
        return None

    @functools.cached_property
    def known(self) -> dict[str, Manifest]:
        """Those that it takes no call to the store to get."""
        found: dict[str, Manifest] = {}
        for folder in filter(None, (DEFAULT_BUNDLE, self._auditor)):
            with contextlib.suppress(ForewarnError):  # only workers need have their files
                found.update([identify(folder)])
        return found
