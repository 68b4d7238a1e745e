"""The one reading of TURNFOLD_REDIS_URL. redis-py and kombu each have their own, and they differ."""

import re
import ssl
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

from turnfold.errors import InvalidSettings

_VERIFY = {"required": ssl.CERT_REQUIRED, "optional": ssl.CERT_OPTIONAL, "none": ssl.CERT_NONE}
# An "@" in the query, outside a parameter whose value may hold one.
_STRAY_AT = re.compile(r"(?:^|&)(?!(?:\w*(?:name|password)|ssl_\w+)=)[^&]*@")


@dataclass(frozen=True)
class RedisAddress:
    hosts: tuple[tuple[str, int], ...]  # the server, or its sentinels
    master_name: str | None
    tls: dict[str, Any] = field(repr=False)  # empty without TLS
    options: dict[str, Any] = field(repr=False)  # the other arguments of a connection to the server
    sentinel_login: dict[str, str] = field(repr=False)

    def __str__(self) -> str:
        places = ", ".join(map(_place, self.hosts))
        return (
            f"Redis {self.master_name!r} by Sentinel at {places}"
            if self.master_name
            else f"Redis at {places}"
        )

    def sentinel_options(self, seconds: float) -> dict[str, Any]:
        tls = {"ssl": True, **self.tls} if self.tls else {}
        return {"socket_timeout": seconds, "socket_connect_timeout": seconds, **self.sentinel_login, **tls}

    def kombu_url(self) -> str:
        """Without parameters: kombu would let them replace the TLS options that it is given."""
        scheme = "sentinel" if self.master_name else "rediss" if self.tls else "redis"
        user, password = (quote(self.options.get(name, ""), safe="") for name in ("username", "password"))
        login = f"{user}:{password}@" if user or password else ""
        return ";".join(f"{scheme}://{login}{_place(host)}/{self.options['db']}" for host in self.hosts)


def read_redis_url(url: str) -> RedisAddress:
    from redis.connection import parse_url

    scheme, _, rest = url.partition("://")
    by_sentinel = scheme.startswith("sentinel")
    hosts = []
    options: dict[str, Any] = {"db": 0}
    try:
        for part in rest.split(f";{scheme}://") if by_sentinel else [rest]:
            # An unescaped "/", "?" or "#" ends the host early, and would make a host of part of the password.
            split = urlsplit(f"//{part}")
            if "@" in split.path + split.fragment or "://" in split.path or _STRAY_AT.search(split.query):
                raise ValueError
            options |= parse_url(f"redis://{part}")  # type: ignore[no-untyped-call]
            hosts.append(
                (options.pop("host", "localhost"), options.pop("port", 26379 if by_sentinel else 6379))
            )
    except ValueError:
        raise InvalidSettings(
            "TURNFOLD_REDIS_URL cannot be parsed. "
            "Percent-encode special characters in the password, and check its parameters."
        ) from None
    master_name = options.pop("master_name", None) if by_sentinel else None
    if by_sentinel and not master_name:
        raise InvalidSettings("TURNFOLD_REDIS_URL lists sentinels, but no master. Add ?master_name=NAME.")
    login = {
        name: value for name in ("username", "password") if (value := options.pop(f"sentinel_{name}", None))
    }
    tls = _take_tls(options) if scheme in ("rediss", "sentinels") else {}
    return RedisAddress(tuple(hosts), master_name, tls, options, login)


def _take_tls(options: dict[str, Any]) -> dict[str, Any]:
    tls = {name: options.pop(name) for name in list(options) if name.startswith("ssl_")}
    verify = _VERIFY.get(
        tls.get("ssl_cert_reqs", "required").lower().removeprefix("ssl.").removeprefix("cert_")
    )
    if verify is None:
        raise InvalidSettings("ssl_cert_reqs in TURNFOLD_REDIS_URL is not required, optional or none.")
    # Before version 6, redis-py checks the host's name only if it is told to.
    check_name = verify != ssl.CERT_NONE and tls.get("ssl_check_hostname", True)
    return {**tls, "ssl_cert_reqs": verify, "ssl_check_hostname": check_name}


def _place(host: tuple[str, int]) -> str:
    name, port = host
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
