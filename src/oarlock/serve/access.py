"""Who may ask.

With a token, whoever has it. Without one, anything that reaches the port, except a web page: a page can make its
browser send requests to loopback, and by pointing its own name there can even read the answers. The first shows in
`Origin`, and the second in `Host`.
"""

from __future__ import annotations

import hmac
import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from oarlock.immutable import immutable
from oarlock.serve.errors import Refusal, quoted

_PROBES = ("/v2/health/live", "/v2/health/ready")  # An orchestrator has no token, and these tell it nothing more.


@immutable
class Access:
    token: bytes | None
    host: str | None  # The name under which the server listens on loopback, or None if any `Host` will do.

    def check(self, path: str, headers: Headers) -> None:
        if self.token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            has_token = scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode("latin-1"), self.token)
            if not has_token and path not in _PROBES:
                raise Refusal("the request needs the server's token, as 'Authorization: Bearer TOKEN'", 401)
        elif "origin" in headers:
            raise Refusal("a server without a token takes no requests from web pages, and this one has an Origin", 403)
        elif self.host and not _is_local(host := headers.get("host", "localhost"), self.host):
            advice = "behind a proxy, give it a token or --no-token"
            raise Refusal(f"the server is for this machine only, but the Host is {quoted(host)}; {advice}", 403)


@lru_cache(16)
def _is_local(host: str, own: str) -> bool:
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return name in ("localhost", own.lower()) or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False
