"""How many builds run at once on this host, and with how many cores."""

from collections.abc import Mapping

from ebrig.core.host import machine


class CoreShares:
    """Shares out jobs, in make's sense: as many in all as memory allows, and at most two for each core.

    Builds spend much time on one core. With shares that overlap, the kernel gives the rest to others.
    """

    def __init__(
        self,
        jobs: int | None,
        most_for_one: int | None = None,
        cores: int | None = None,
        memory_mib: int | None = None,
    ) -> None:
        cores = cores or machine.cores()
        fitting = max(1, (memory_mib or machine.usable_memory_mib()) // machine.MIB_A_COMPILER)
        usable = min(cores, fitting)
        # Configuring and installing use one core, so even a small host gains from a second build.
        self._jobs = jobs or min(usable, max(2, usable // 4), 16)
        self._total = max(min(fitting, 2 * cores), self._jobs)
        self._most = min(usable, most_for_one or usable)
        self._least = max(1, min(self._most, usable // self._jobs))
        self._seconds: dict[str, float] = {}
        self._shares: dict[str, int] = {}

    def room(self) -> int:
        """How many more builds can start."""
        return min(self._jobs - len(self._shares), self._free() // self._least)

    def share_out(self, starting: Mapping[str, float]) -> dict[str, int]:
        """What is free goes to these and to the running builds, by their expected times.

        Returns the shares that are new or larger. None shrinks, as a compiler that runs cannot be taken back.
        """
        before = dict(self._shares)
        self._seconds |= starting
        self._shares |= dict.fromkeys(starting, self._least)
        while self._free() and (wanting := [name for name, has in self._shares.items() if has < self._most]):
            self._shares[max(wanting, key=lambda name: self._seconds[name] / self._shares[name])] += 1
        return {name: share for name, share in self._shares.items() if share != before.get(name)}

    def give_back(self, name: str) -> None:
        del self._shares[name]

    def _free(self) -> int:
        return self._total - sum(self._shares.values())
