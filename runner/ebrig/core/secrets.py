"""Which of a run's values are secrets, and which are only private to the caller's environment."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from urllib.parse import unquote

from ebrig.core.masking import Secrets
from ebrig.core.request import BuildRequest, Options, ReachOptions

_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|PASSCODE|CREDENTIAL|(API|ACCESS|PRIVATE|LICEN[CS]E)KEY|SSHPASS|.(?<!OLD)PWD"
    r"|(^|_)(KEY|PASS|PW|PAT|O?AUTH|AUTHORIZATION|CREDS?|BEARER|JWT|COOKIE|PSK|WEBHOOK)(_|$)",
    re.IGNORECASE,
)
# A name such as SORT_KEY or MAX_TOKENS is enough to mask a value, but not to leave it out of a key.
_NAMES_A_CREDENTIAL = re.compile(
    r"(TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|PASSCODE|CREDENTIALS?|SSHPASS|(API|ACCESS|PRIVATE|SECRET)_?KEY"
    r"|(^|_)(PAT|BEARER|JWT|AUTHORIZATION))$",
    re.IGNORECASE,
)
_NAMES_A_PLACE = re.compile(r"_(FILE|PATH|DIR|SOCK)$", re.IGNORECASE)
_NAMES_A_CHOICE = re.compile(
    r"^(WITH|WITHOUT|USE|ENABLE|DISABLE|HAVE|NO)_|_(TYPE|MODE|METHOD|BACKEND)$", re.IGNORECASE
)
_URL_USER = re.compile(r"(\w+)://([^/\s:@]*)(?::([^/\s]*))?@")
_SECRET_TEXT = re.compile(
    r"(?i:[?&]\w*(?:token|key|secret|password|sig|signature)=)([^&#\s]+)"
    r"|\b(?:Bearer|Basic) ([\w.~+/=-]{12,})"
    r"|\b((?:gh[pousr]_|github_pat_|gl(?:pat|dt|cbt|rt)-|hf_|xox[abp]-|AKIA|pypi-Ag|npm_)[\w-]{16,})"
)
_LONGEST_USER_NAME = 19
_HEADERS_VARIABLE = "EASYBUILD_HTTP_HEADER_FIELDS_URLPAT"
_HEADER = re.compile(r"^(?:.*?::)?\s*([\w-]+)\s*:(?!:)(.*)", re.MULTILINE)
_PUBLIC_HEADER = re.compile(
    r"accept(-\w+)?|user-agent|referer|host|content-type|cache-control", re.IGNORECASE
)
_AUTHORIZATION_SCHEMES = ("basic", "bearer", "token")


def is_secret(name: str, value: str, not_secret: Collection[str] = ()) -> bool:
    return name not in not_secret and bool(_secret_parts(name, value))


def without_credentials(name: str, value: str, not_secret: Collection[str]) -> str:
    """So that a new token gives no new build. A word such as OFF stays."""
    if name in not_secret or _NAMES_A_CHOICE.search(name):
        return value
    parts = [value] if _NAMES_A_CREDENTIAL.search(name) else _in_value(name, value)
    masked = os.fsdecode(Secrets(parts).mask(os.fsencode(value)))
    return value if masked == value else re.sub(r"\*[*\s]*", "*", masked)


def inherited(options: ReachOptions) -> set[str]:
    """The variables that were given by name alone."""
    return {entry for entry in options.env if "=" not in entry} - set(options.not_secret)


def secrets_of(options: Options, variables: Mapping[str, str], others: Iterable[str] = ()) -> Secrets:
    """`variables` are those that the containers get."""
    given = {name: value for name, value in variables.items() if name not in options.not_secret}
    parts = [part for name, value in given.items() for part in _secret_parts(name, value)]
    private = [given[name] for name in inherited(options) & given.keys()]
    # Unless they are among the variables, these reach no build.
    private += [part for address in (options.proxy, options.git_mirror) for part in secrets_in(address or "")]
    return Secrets([*parts, *others], private)


def secrets_in(text: str) -> list[str]:
    """Tokens of well-known forms, and the credentials of addresses."""
    found = [part for match in _SECRET_TEXT.findall(text) for part in match if part]
    for scheme, user, password in _URL_USER.findall(text):
        # A token may stand in the user's place, with no password or with a fixed one.
        is_alone = password in ("", "x-oauth-basic")
        is_token = scheme.startswith("http") and (is_alone or len(user) > _LONGEST_USER_NAME)
        found += [user] * is_token + [password] * (not is_alone)
    return [spelling for part in found if part for spelling in (part, unquote(part))]


def secrets_in_headers(headers: str) -> list[str]:
    """Each line is [URL_PATTERN::]NAME: VALUE, as for EasyBuild's --http-header-fields-urlpat."""
    values = [value for name, value in _HEADER.findall(headers) if not _PUBLIC_HEADER.fullmatch(name)]
    words = (word for value in values for word in re.findall(r"[^\s;,]+", value))
    return [word for word in words if word.lower() not in _AUTHORIZATION_SCHEMES]


def without_secrets(request: BuildRequest) -> BuildRequest:
    """A secret given as NAME=VALUE is recorded as NAME, which takes it from the environment."""
    options = request.options
    env = tuple(
        name if is_secret(name, value, options.not_secret) else name + equals + value
        for name, equals, value in (entry.partition("=") for entry in options.env)
    )
    proxy = None if secrets_in(options.proxy or "") else options.proxy
    git_mirror = None if secrets_in(options.git_mirror or "") else options.git_mirror
    update = {"env": env, "proxy": proxy, "git_mirror": git_mirror}
    return request.replace(options=options.replace(**update))


def _secret_parts(name: str, value: str) -> list[str]:
    is_named_so = _SECRET_NAME.search(name) and not _NAMES_A_PLACE.search(name)
    is_a_login = name.lower().endswith("_proxy") and not re.search(r"://[^/@]*:[^/]*@", value)
    return [value] * bool(is_named_so) + ([] if is_a_login else _in_value(name, value))


def _in_value(name: str, value: str) -> list[str]:
    return secrets_in(value) + (secrets_in_headers(value) if name == _HEADERS_VARIABLE else [])
