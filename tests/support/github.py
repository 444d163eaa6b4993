"""Stand-ins for GitHub: local repositories with refs/pull/, and a loopback server of its REST API."""

import http.server
import json
import math
import os
import re
import threading
import time
from contextlib import contextmanager
from urllib.parse import parse_qs, urlsplit

from tests.support.testbed import run

TOKEN = "ghp_" + "t0ken" * 6


class Repository:
    def __init__(self, home, part):
        self.folder, self._top = home / f"easybuild-{part}", f"easybuild/{part}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "--initial-branch=develop")
        self.git("config", "uploadpack.allowAnySHA1InWant", "true")

    def git(self, *arguments, date="2024-01-01T12:00:00Z"):
        who = ["-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "safe.directory=*"]
        dates = {"GIT_AUTHOR_DATE": date, "GIT_COMMITTER_DATE": date}
        return run("git", "-C", self.folder, *who, *arguments, env=os.environ | dates).strip()

    def commit(self, files, day="2024-01-01"):
        """`files` lie below the repository's own folder; one with None is deleted."""
        for name, content in files.items():
            path = self.folder / self._top / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--message=Change", date=f"{day}T12:00:00Z")
        return self.git("rev-parse", "HEAD")

    def pull_request(self, number, *commits, onto="develop"):
        """Each commit is its files and its day. Returns their hashes."""
        self.git("checkout", "--detach", onto)
        hashes = [self.commit(*commit) for commit in commits]
        self.git("update-ref", f"refs/pull/{number}/head", "HEAD")
        self.git("checkout", "develop")
        return hashes


class _Api(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self._answer(self._get)

    def do_POST(self):
        self._answer(self._post)

    def _answer(self, route):
        self.server.requests.append((self.command, self.path, self.headers["Authorization"]))
        address = urlsplit(self.path)
        if self.server.faults:
            status, headers, body = *self.server.faults.pop(0), {"message": "Not now"}
        elif self.command == "POST" and self.server.writes_left == 0:
            reset = {"X-RateLimit-Remaining": 0, "X-RateLimit-Reset": int(time.time()) + 1800}
            status, headers, body = 403, reset, {"message": "API rate limit exceeded"}
        elif self.headers["Authorization"] not in (None, f"Bearer {TOKEN}"):
            status, headers, body = 401, {}, {"message": "Bad credentials"}
        else:
            found = route(address.path.removeprefix("/api/v3"), parse_qs(address.query))
            status, headers, body = found or (404, {}, {"message": "Not Found"})
        content = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def _get(self, path, query):
        server, name = self.server, path.rpartition("/")[2]
        if path == "/user":
            return 200, {}, {"login": "token-holder"}
        if path.startswith("/gists/") and name in server.gists:
            text = server.gists[name]
            file = {"content": text[:2000], "truncated": len(text) > 2000, "raw_url": f"{server.raw}/{name}"}
            return 200, {}, {"files": {"file": file}}
        if path.startswith("/raw/"):
            return 200, {}, server.gists[name]
        issue = re.fullmatch(r"/repos/easybuilders/easybuild-easyconfigs/issues/(\d+)(/comments)?", path)
        if not issue or (comments := server.threads.get(int(issue[1]))) is None:
            return None
        if not issue[2]:
            page = f"{server.url}/easybuilders/easybuild-easyconfigs/issues/{issue[1]}"
            opening = {
                "id": 1,
                "body": server.openings.get(int(issue[1])),
                "created_at": "2024-03-01T12:00:00Z",
            }
            return 200, {}, opening | {"number": int(issue[1]), "html_url": page}
        size, page = min(int(query.get("per_page", [30])[0]), 100), int(query.get("page", [1])[0])
        following = f'<{server.url}/api/v3{path}?per_page={size}&page={page + 1}>; rel="next"'
        links = {"Link": following} if comments[page * size :] else {}
        return 200, links, comments[(page - 1) * size : page * size]

    def _post(self, path, _):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not self.headers["Authorization"]:
            return 401, {}, {"message": "Requires authentication"}
        self.server.writes_left -= 1
        if path == "/gists":
            [file] = body["files"].values()
            return 201, {}, {"html_url": self.server.add_gist(file["content"])}
        if len(body["body"]) > 65536:
            return 422, {}, {"message": "Body is too long (maximum is 65536 characters)"}
        comment = self.server.add_comment(int(path.split("/")[-2]), body["body"])
        return (502, {}, "Bad gateway") if self.server.loses_answers else (201, {}, comment)


class Server(http.server.ThreadingHTTPServer):
    """The next requests get the (status, headers) in `faults`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Api)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.raw = f"{self.url}/raw"
        self.threads, self.gists, self.faults, self.requests = {}, {}, [], []
        self.openings, self.writes_left, self.loses_answers = {}, math.inf, False

    def add_gist(self, text):
        name = f"{len(self.gists) + 1:032x}"
        self.gists[name] = text
        return f"{self.url}/gist/someone/{name}"

    def add_comment(self, number, body, day="2024-03-01"):
        thread = self.threads.setdefault(number, [])
        page, identity = f"{self.url}/easybuilders/easybuild-easyconfigs/pull/{number}", len(thread) + 1000
        comment = {"id": identity, "body": body, "created_at": f"{day}T18:00:00Z"}
        thread.append(comment | {"html_url": f"{page}#issuecomment-{identity}"})
        return thread[-1]


@contextmanager
def serving():
    with Server() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()
