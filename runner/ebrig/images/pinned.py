"""Recipes for the package versions of a lock, and telling whether an image has those."""

import json
import re
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from copy import copy

from ebrig.core.container import Image, repository_of
from ebrig.core.files.hashing import short_digest
from ebrig.core.lock import LockedImage, Pins
from ebrig.core.request import ImageOptions
from ebrig.engines import Engine
from ebrig.images import inventory
from ebrig.images.base import BOOTSTRAP, Base
from ebrig.images.recipe import PACKAGE, Derived, Recipe
from ebrig.images.source import ImageSource

_VERSION = re.compile(r"\w[\w.+:~^-]*", re.ASCII)
_SIGNING_KEY = "gpg-pubkey"  # rpm lists it as a package


def with_pins(source: ImageSource, options: ImageOptions, pins: Pins) -> ImageSource:
    if isinstance(source, Recipe) and pins.image and pins.image.packages:
        return PinnedRecipe(source, options, pins.image)
    return source


class Pinned(Recipe):
    """It keeps the digest of the plain recipe. The label of its pins sets its images apart."""

    @abstractmethod
    def admits(self, labels: Mapping[str, str]) -> bool:
        """Whether an image with these labels will do, if it has the packages."""

    @abstractmethod
    def is_met_by(self, packages: Mapping[str, str]) -> bool: ...

    @abstractmethod
    def aliases(self) -> list[str]:
        """Under which a remote cache has the image even when it is no longer the current one."""

    def likeness(self, image: Image) -> tuple[bool, ...]:
        """Of several images that will do, the greatest is the likeliest to give the original keys."""
        return ()

    def _pinning(
        self,
        versions: Mapping[str, str],
        needed: Iterable[str],
        of_the_base: Mapping[str, str],
        groups: Sequence[Sequence[str]],
        **more: object,
    ) -> str:
        lists = {"locked": self._lines(versions), "of_the_base": self._lines(of_the_base)}
        return self.script("install-pinned", **lists, needed=sorted(needed), groups=groups, **more)

    def _lines(self, versions: Mapping[str, str]) -> list[str]:
        """A lock may be anyone's. What is no name or no version is left out, as no mirror offers it."""
        epoch = r"^\d+:" if self.system.uses_rpm else ""  # yum and dnf spell it differently, and need none
        return [
            f"{name}={re.sub(epoch, '', version)}"
            for name, version in sorted(versions.items())
            if PACKAGE.fullmatch(name) and _VERSION.fullmatch(version) and name != _SIGNING_KEY
        ]


class PinnedRecipe(Pinned):
    def __init__(self, plain: Recipe, options: ImageOptions, lock: LockedImage) -> None:
        super().__init__(plain.system, plain.arch, options, takes_old_packages=True)
        self.lock, self._digest = lock, plain.digest()
        self._chose_a_base = bool(options.base_image or options.bootstrap)
        self.pins = short_digest(json.dumps(lock.packages, sort_keys=True))
        needed = {*self._packages(), *options.packages}
        self.scripts[-2] = self._pinning(
            lock.packages, needed, {}, [], packages=lock.packages, repositories=self.repositories()
        )
        [base], digest = self.bases, lock.base_digest or ""
        repository = repository_of(base.reference)
        is_the_catalogues = base.kind == "registry" and repository_of(lock.base) == repository
        if is_the_catalogues and not self._chose_a_base and re.fullmatch("sha256:[0-9a-f]{64}", digest):
            self.fallback = copy(self)
            self.bases = [Base("registry", base.given, f"{repository}@{digest}", stands_for=base.reference)]

    def digest(self) -> str:
        return self._digest

    def original_digest(self, packages: Mapping[str, str]) -> str:
        """Once the packages are the locked ones, it is of no matter which mirror had them."""
        return (self.is_met_by(packages) and self.lock.recipe_sha256) or self.digest()

    def is_met_by(self, packages: Mapping[str, str]) -> bool:
        return packages == self.lock.packages

    def admits(self, labels: Mapping[str, str]) -> bool:
        [base], theirs = self.bases, labels.get(inventory.BASE_DIGEST)
        if labels.get(inventory.ADDED) or (theirs and self.lock.base_digest not in (None, theirs)):
            return False
        if base.bootstrap:
            return labels.get(inventory.BASE) == BOOTSTRAP
        if self._chose_a_base and theirs and (ours := base.exact_digest(None)):
            return theirs == ours
        return not self._chose_a_base or labels.get(inventory.BASE_REFERENCE) == base.reference

    def likeness(self, image: Image) -> tuple[bool, ...]:
        base, recipe = (image.labels.get(label) for label in (inventory.BASE_DIGEST, inventory.RECIPE))
        return base == self.lock.base_digest, recipe == self.lock.recipe_sha256, recipe == self.digest()

    def aliases(self) -> list[str]:
        labels = {inventory.OS: self.name, inventory.ARCH: self.arch}
        return aliases_of(
            "", labels | {inventory.BASE_DIGEST: self.lock.base_digest or ""}, self.lock.packages
        )


class PinnedDerived(Pinned, Derived):
    def __init__(
        self,
        recipe: PinnedRecipe,
        image: Image,
        engine: Engine,
        groups: Iterable[Sequence[str]],
        of_the_base: Mapping[str, str],
        added: Mapping[str, str],
    ) -> None:
        """`added` is what all derived images of the lock added or changed, of which this has some."""
        Derived.__init__(self, recipe, image, engine, groups)
        self._digest = super().digest()
        self._of_the_base, self._versions = of_the_base, {**of_the_base, **added}
        self.pins = short_digest(json.dumps(self._versions, sort_keys=True))
        # The image may be older than the mirrors that have these versions.
        repositories = recipe.repositories() if self.mirrors else {}
        self.scripts = [
            self._pinning(
                self._versions,
                self.added_names,
                of_the_base,
                self.groups,
                packages=[],
                repositories=repositories,
            )
        ]

    def digest(self) -> str:
        return self._digest

    def is_met_by(self, packages: Mapping[str, str]) -> bool:
        locked = [group for group in self.groups if not self._versions.keys().isdisjoint(group)]
        return (
            packages.items() <= self._versions.items() | self._of_the_base.items()
            and packages.keys() >= self._of_the_base.keys()
            and not any(packages.keys().isdisjoint(group) for group in locked)
        )

    def admits(self, labels: Mapping[str, str]) -> bool:
        bases = {labels.get(inventory.BASE_DIGEST), self._base_digest} - {None, ""}
        return labels.get(inventory.RECIPE) == self.digest() and len(bases) < 2

    def aliases(self) -> list[str]:
        return aliases_of(str(self.remote_name()), self.labels(), self._versions)


def aliases_of(name: str, labels: Mapping[str, str], packages: Mapping[str, str]) -> list[str]:
    """The names of an image in a remote cache that its lock is enough to tell. `name` is its usual one."""
    if added := labels.get(inventory.ADDED):
        # A lock does not say which derived image had which of the other packages.
        return [f"{name}-{short_digest(*(packages.get(each, '') for each in added.split()))[:16]}"]
    start, listing = f"{labels[inventory.OS]}-{labels[inventory.ARCH]}", json.dumps(packages, sort_keys=True)
    bases = dict.fromkeys([labels.get(inventory.BASE_DIGEST, ""), ""])
    return [f"{start}-with-{short_digest(listing, base)}" for base in bases]


def recipe_digest(source: ImageSource, packages: Mapping[str, str]) -> str:
    """The one that keys and locks know an image with these packages by."""
    return source.original_digest(packages) if isinstance(source, PinnedRecipe) else source.digest()
