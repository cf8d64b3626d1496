"""What the user is told when the guard stands in a script's way."""

from __future__ import annotations

import re

from gradmatrix.worker.isolation.plan import NONE, OPEN, OVERLAY

_IN_AN_OVERLAY = "Read-only file system|Value too large for defined|resource busy"
_IN_A_COPY = f"{_IN_AN_OVERLAY}|Permission denied|Operation not permitted"
_OF_THE_NETWORK = re.compile(
    r"Connection ?(refused|Error)|Network is unreachable|name resolution|Name or service not known"
    r"|gaierror|URLError|ConnectError|[Oo]ffline ?[Mm]ode|LocalEntryNotFound|Max retries exceeded"
    r"|(n't|not|ailed to|nable to) (connect|reach|resolve)|No route to host"
)
NETWORK_ADVICE = (
    "The script was kept from other hosts and services, which may be the cause. "
    "--allow-network lets it reach them."
)


def unguarded(why: str) -> str:
    return (
        f"the script was not run, because nothing here can keep it from changing your files: "
        f"{why}. To run it all the same, on your real files, add --isolation none"
    )


def is_of_a_write(error: str, method: str) -> bool:
    return method != NONE and bool(
        re.search(_IN_AN_OVERLAY if method == OVERLAY else _IN_A_COPY, error)
    )


def is_of_the_network(error: str, reach: str) -> bool:
    return reach != OPEN and bool(_OF_THE_NETWORK.search(error))
