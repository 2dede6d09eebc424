"""python -m roost.runtimes HOME stops every worker of a home. The caller holds its lock."""

import asyncio
import sys
from pathlib import Path

from roost.core.errors import RoostError
from roost.home.layout import Home
from roost.runtimes.registry import Runtimes


async def stop_all(home: Home) -> None:
    runtimes = Runtimes(home)
    found = await runtimes.find()
    try:
        await asyncio.gather(*map(runtimes.stop, found), return_exceptions=True)
        for agent_id in found:  # a tenant that would not stop has ended with the shared worker by now
            await runtimes.stop(agent_id)
    finally:
        await runtimes.close()


home = Home(sys.argv[1])
try:
    asyncio.run(stop_all(home))
    Path(home.down_marker).touch()
except (RoostError, OSError) as error:
    sys.exit(str(error))
