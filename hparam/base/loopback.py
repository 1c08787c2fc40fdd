"""Keeps web pages from using a server that listens on this machine only, and so has no login.

A page can have a browser send requests there, which then name the page as their `Origin`. If the
page's domain is made to resolve to this machine, they name that domain as their `Host` too.
"""

import ipaddress

FOREIGN_ORIGIN = "The request comes from a page of another site. Send it without an Origin."


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def own_hosts(host: str) -> list[str]:
    """Return the names that a client on this machine may use for a server started at `host`."""
    return [host.lower(), "127.0.0.1", "localhost", "[::1]"]


def is_same_origin(origin: str | None, host: str) -> bool:
    """Return whether a request's `Origin` header is absent, or names its `Host` and port."""
    return origin is None or origin.lower().partition("://")[2] == host.lower()
