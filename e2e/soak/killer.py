"""Kills programs at random, starts them again, and notes which time each kill excuses."""

import asyncio
import itertools
import time
from collections import Counter

from e2e.soak.churn import CROWD

# The Lease's 15 s, and five for the successor to read the cluster.
TAKEOVER_SECONDS = 20
# After a program is ready again: the longest back-off of a client, and a renewal of the Lease.
RECOVERY_SECONDS = 8
# Its agent is never killed, so that its memory can be judged.
SPARED_NODE = "intel"

_HARMLESS = ("an agent", "the standby")
_VICTIMS = (*_HARMLESS, "the leader", "both replicas", "the API server", "the API server and the leader")
_PAUSE_SECONDS, _DOWN_SECONDS = (10, 30), (0, 12)


class Killer:
    def __init__(self, cluster, replicas, churn, dice):
        self.kills = Counter()
        self.outages = []  # each a start and an end
        self.down = set()
        self._plane = cluster.plane
        self._agents = [node.agent for node in cluster.nodes.values() if node.name != SPARED_NODE]
        self._replicas = replicas
        self._churn = churn
        self._dice = dice
        # Each in turn, shuffled, so that a run of ten minutes has them all.
        rounds = (dice.sample(_VICTIMS, len(_VICTIMS)) for _ in itertools.count())
        self._victims = itertools.chain.from_iterable(rounds)

    async def run(self, end, *, spare_the_leader=False):
        while time.time() + (pause := self._dice.uniform(*_PAUSE_SECONDS)) < end:
            await asyncio.sleep(pause)
            await self._strike(self._dice.choice(_HARMLESS) if spare_the_leader else next(self._victims))
        await asyncio.sleep(end - time.time())

    async def leader(self):
        for replica in self._replicas:
            if await replica.metric("green_scheduler_leading"):
                return replica
        return None

    async def _strike(self, victim):
        dice, api_server = self._dice, self._plane.api_server
        leader = await self.leader() or self._replicas[0]
        programs = {
            "an agent": [dice.choice(self._agents)],
            "the standby": [each for each in self._replicas if each is not leader],
            "the leader": [leader],
            "both replicas": self._replicas,
            "the API server": [],
            "the API server and the leader": [leader],
        }[victim]
        self.down = {each.process for each in programs} | ({api_server} if "API" in victim else set())
        # So that the kill may fall among Bindings in flight.
        crowd = asyncio.create_task(self._churn.submit(CROWD, dice))
        await asyncio.sleep(dice.uniform(0, 0.2))
        killed, seconds = time.time(), dice.uniform(*_DOWN_SECONDS)
        for process in self.down:
            process.kill()
        print(f"{time.strftime('%X')} killed {victim}, for {seconds:.0f} s", flush=True)
        self.kills[victim] += 1
        await asyncio.sleep(seconds)

        if api_server in self.down:
            api_server.start()
            await self._plane.until_served("/readyz")
            self.outages.append((killed, time.time() + RECOVERY_SECONDS))
        if leader in programs:
            # A successor may need the API server, or a process, before it can count the Lease down.
            since = killed if victim == "the leader" else time.time()
            self.outages.append((killed, since + TAKEOVER_SECONDS))
        await asyncio.gather(crowd, *(each.restart() for each in programs))
        self.down = set()
