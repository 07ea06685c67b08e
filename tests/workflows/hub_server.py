"""A stand-in for the Hub on the loopback interface: as much of its HTTP interface as pushing and loading need."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "hf_stand_in"
REPO = r"(?P<repo>[\w.-]+/[\w.-]+)"


@dataclass
class Repository:
    private: bool
    files: dict[str, bytes] = field(default_factory=dict)
    parquet_copy: Repository | None = None  # its branch refs/convert/parquet

    @property
    def commit(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()

    @property
    def paths(self):
        """Of the files and their folders."""
        return sorted({*self.files, *(str(x) for path in self.files for x in PurePosixPath(path).parents[:-1])})

    def entry(self, path):
        if path not in self.files:
            return {"type": "directory", "path": path, "oid": self.commit}
        return {"type": "file", "path": path, "size": len(self.files[path]), "oid": self.digest(path)}

    def digest(self, path):
        return hashlib.sha1(self.files[path]).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.repositories, self.url = {}, f"http://127.0.0.1:{self.server_port}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path).replace("refs/convert/parquet", "parquet")
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        signed_in = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if path == "/api/validate-yaml":
            return self.reply({})
        if path in ("/api/whoami-v2", "/api/repos/create"):
            return self.account(path) if signed_in else self.refuse(401, "Invalid credentials")
        found = re.fullmatch(
            rf"(?P<api>/api)?(?:/models|/datasets)?/{REPO}(?:/(?P<verb>[\w-]+)/(?P<revision>[^/]+)/?(?P<rest>.*))?",
            path,
        )
        repository = found and self.server.repositories.get(found["repo"])
        if not repository or (repository.private and not signed_in):
            return self.refuse(401, "Repository not found", "RepoNotFound")
        if (copy := repository.parquet_copy) and found["revision"] in ("parquet", copy.commit):
            repository = copy
        return getattr(self, (found["verb"] or "revision").replace("-", "_"))(repository, found["repo"], found["rest"])

    do_HEAD = do_POST = do_GET

    def account(self, path):
        if "whoami" in path:
            return self.reply({"name": "me", "type": "user"})
        asked = json.loads(self.body)
        name = f"{asked.get('organization') or 'me'}/{asked['name']}"
        private = asked.get("private") or asked.get("visibility") == "private"
        self.server.repositories.setdefault(name, Repository(private))
        return self.reply({"url": f"{self.server.url}/{name}"})

    def revision(self, repository, name, _):
        siblings = [{"rfilename": path} for path in repository.files]
        self.reply({"id": name, "sha": repository.commit, "private": repository.private, "siblings": siblings})

    def auth_check(self, *_):
        self.reply({})

    def tree(self, repository, _, folder):
        start, is_recursive = f"{folder}/" if folder else "", "recursive=true" in self.path.lower()
        paths = [x for x in repository.paths if x.startswith(start) and (is_recursive or "/" not in x[len(start) :])]
        self.reply(list(map(repository.entry, paths))) if paths else self.refuse(404, "No entry", "EntryNotFound")

    def paths_info(self, repository, *_):
        self.reply(
            [repository.entry(path) for path in parse_qs(self.body.decode())["paths"] if path in repository.paths]
        )

    def resolve(self, repository, _, path):
        commit = {"X-Repo-Commit": repository.commit}
        if path not in repository.files:
            return self.refuse(404, "No entry", "EntryNotFound", commit)
        content, headers = repository.files[path], commit | {"ETag": f'"{repository.digest(path)}"'}
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self.reply(content[int(wanted[1]) : int(wanted[2]) + 1], 206, headers)
        return self.reply(content, headers=headers)

    def preupload(self, *_):
        files = json.loads(self.body)["files"]
        self.reply(
            {"files": [{"path": file["path"], "uploadMode": "regular", "shouldIgnore": False} for file in files]}
        )

    def commit(self, repository, name, _):
        for line in map(json.loads, self.body.splitlines()):
            if line["key"] == "file":
                repository.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del repository.files[line["value"]["path"]]
        self.reply(
            {"commitUrl": f"{self.server.url}/{name}/commit/{repository.commit}", "commitOid": repository.commit}
        )

    def refuse(self, status, message, code="", headers=None):
        self.reply({"error": message}, status, {"X-Error-Code": code, "X-Error-Message": message} | (headers or {}))

    def reply(self, content, status=200, headers=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in ((headers or {}) | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def log_message(self, *_):
        pass
