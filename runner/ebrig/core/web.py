"""What all of ebrig's HTTP has in common."""

import ssl
from http.cookiejar import DefaultCookiePolicy
from pathlib import Path
from typing import Any

import requests
import urllib3


class Session(requests.Session):
    def __init__(self, certificates: Path | None, retries: urllib3.Retry | int = 0) -> None:
        super().__init__()
        # Once its cookie comes back, Harbor demands a CSRF token.
        self.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))
        for scheme in ("http://", "https://"):
            self.mount(scheme, _Adapter(certificates, retries))

    def prepare_request(self, request: requests.Request) -> requests.PreparedRequest:
        """requests would replace a given login with that host's in ~/.netrc, whatever the port."""
        if "Authorization" in request.headers:
            request.auth = lambda prepared: prepared
        return super().prepare_request(request)


class _Adapter(requests.adapters.HTTPAdapter):
    """requests can only replace its certificates, and a site's proxy may serve a public host."""

    def __init__(self, certificates: Path | None, retries: urllib3.Retry | int) -> None:
        self._pool: dict[str, Any] = {}
        if certificates:
            self._pool["ssl_context"] = ssl.create_default_context()
            self._pool["ssl_context"].load_verify_locations(certificates)
        super().__init__(max_retries=retries)

    def build_connection_pool_key_attributes(self, *given: Any, **named: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*given, **named)
        return host, {**pool, **(self._pool if host["scheme"] == "https" else {})}
