"""What a service's process can read, whether it leads or stands by."""

import asyncio
from typing import Generic

from podyard.base.clock import Clock
from podyard.journal.replica import C, Replica
from podyard.journal.stream import Journal


class View(Generic[C]):
    """Of a core that `only_reads`. Any other's standby holds entries back, and so is behind."""

    def __init__(self, journal: Journal, replica: Replica[C], clock: Clock) -> None:
        assert replica.core.only_reads
        self.bus, self.core, self.clock = journal.bus, replica.core, clock
        self._journal, self._replica = journal, replica

    async def catch_up(self) -> None:
        """Wait until the core has applied all that the journal holds now."""
        target = await self._journal.last_seq()
        while self._replica.cursor < target:
            await asyncio.sleep(0.002)
