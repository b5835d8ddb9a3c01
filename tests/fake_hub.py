"""The Hub's HTTP interface and its rules for a free account, as a transport for the real client. It opens no socket."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field

import pytest
from huggingface_hub import HfFileSystem, RepoCard, constants, set_client_factory
from huggingface_hub.utils import httpx
from huggingface_hub.utils._http import default_client_factory

ZERO_GPU = "zero-a10g"
REPO = r"(?P<repo>[^/]+/[^/]+)"
API = rf"/api/(?:models|spaces|datasets)/{REPO}"


def sha(content):
    return hashlib.sha1(content if isinstance(content, bytes) else content.encode()).hexdigest()


def reply(body, status=200, **headers):
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    return httpx.Response(status, content=content, headers={k.replace("_", "-"): v for k, v in headers.items()})


def card_errors(text):
    data, errors = RepoCard(text).data, []
    if not re.fullmatch(r"LICENSE|LICENSE\.md|https://\S+", data.get("license_link", "LICENSE")):
        errors.append('"license_link" must be LICENSE, LICENSE.md or a URL')
    if not re.fullmatch(r"[a-z0-9.-]+", data.get("license_name", "none")):
        errors.append('"license_name" must be lower case')
    if len(data.get("short_description", "")) > 60:
        errors.append('"short_description" is at most 60 characters')
    if not all(re.fullmatch(r"\S+/\S+( \S+( [0-9a-f]{40})?)?", item) for item in data.get("preload_from_hub", [])):
        errors.append('an item of "preload_from_hub" is a repository, its files and a commit')
    return [{"message": message} for message in errors]


@dataclass
class Repo:
    private: bool = True
    sdk: str | None = None
    hardware: str | None = None
    head: str = sha("empty")
    commits: dict = field(default_factory=lambda: {sha("empty"): {}})  # sha: {path: bytes}
    messages: list = field(default_factory=list)
    pull_requests: list = field(default_factory=list)  # the files of each

    @property
    def files(self):
        return self.commits[self.head]

    def at(self, revision):
        return self.head if revision == "main" else revision


class FakeHub:
    def __init__(self):
        self.repos = {}
        self.paid = False
        self.outage = lambda request: None  # a status to answer in place of the Hub

    def add(self, name, files):
        head = sha(repr(files))
        self.repos[name] = Repo(head=head, commits={head: files})

    def __call__(self, request):
        if status := self.outage(request):
            return reply({"error": "outage"}, status)
        for pattern, answer in {
            "/api/validate-yaml": self.validate,
            "/api/repos/create": self.create,
            rf"{API}/(?:runtime|hardware)": self.hardware,
            rf"{API}/preupload/.+": self.preupload,
            rf"{API}/commit/main": self.commit,
            rf"{API}/(?:tree|paths-info)/(?P<revision>[^/]+)/?(?P<under>.*)": self.tree,
            rf"{API}(?:/revision/.+|/auth-check/write)?": self.info,
            rf"(?:/datasets|/spaces)?/{REPO}/resolve/(?P<revision>[^/]+)/(?P<path>.+)": self.download,
        }.items():
            if match := re.fullmatch(pattern, request.url.path):
                if "repo" in (parts := match.groupdict()) and parts["repo"] not in self.repos:
                    break
                return answer(request, **parts)
        return reply({}, 404, X_Error_Code="RepoNotFound")

    def validate(self, request):
        errors = card_errors(json.loads(request.content)["content"])
        return reply({"errors": errors}, 400 if errors else 200)

    def create(self, request):
        asked = json.loads(request.content)
        name, space = f"{asked['organization'] or 'me'}/{asked['name']}", asked.get("type") == "space"
        address = {"url": f"{constants.ENDPOINT}/{'spaces/' * space}{name}"}
        if name in self.repos:
            return reply({**address, "error": "You already created this repository"}, 409)
        if space and asked.get("hardware") != ZERO_GPU and not self.paid:
            return reply({"error": "This hardware needs a paid plan"}, 402)
        self.repos[name] = Repo(asked.get("visibility") == "private", asked.get("sdk"), asked.get("hardware"))
        return reply(address)

    def hardware(self, request, repo):
        if request.method == "POST":
            if (asked := json.loads(request.content)["flavor"]) != ZERO_GPU and not self.paid:
                return reply({"error": "This hardware needs a paid plan"}, 402)
            self.repos[repo].hardware = asked
        return reply({"stage": "BUILDING", "hardware": {"current": None, "requested": self.repos[repo].hardware}})

    def preupload(self, request, repo):
        files = json.loads(request.content)["files"]
        return reply({"files": [{"path": f["path"], "uploadMode": "regular", "shouldIgnore": False} for f in files]})

    def commit(self, request, repo):
        target, files = self.repos[repo], dict(self.repos[repo].files)
        header, *changes = map(json.loads, request.content.splitlines())
        for change in changes:
            if change["key"] == "deletedFile":
                del files[change["value"]["path"]]
            else:
                files[change["value"]["path"]] = base64.b64decode(change["value"]["content"])
        if errors := card_errors(files.get("README.md", b"").decode()):
            return reply({"errors": errors}, 400)
        target.messages.append(header["value"]["summary"])
        oid, address = sha(target.head), f"{constants.ENDPOINT}/{repo}"
        made = {"commitOid": oid, "commitUrl": f"{address}/commit/{oid}"}
        if request.url.params.get("create_pr"):
            target.pull_requests.append(files)
            return reply({**made, "pullRequestUrl": f"{address}/discussions/{len(target.pull_requests)}"})
        target.head, target.commits[oid] = oid, files
        return reply(made)

    def tree(self, request, repo, revision, under):
        files = self.repos[repo].commits[self.repos[repo].at(revision)]
        entries = {path: {"type": "file", "size": len(content)} for path, content in files.items()}
        entries |= {path[: m.start()]: {"type": "directory"} for path in files for m in re.finditer("/", path)}
        if request.method == "POST":
            paths = [path for path in httpx.QueryParams(request.content.decode()).get_list("paths") if path in entries]
        elif under and under not in entries:
            return reply({}, 404, X_Error_Code="EntryNotFound")
        else:
            rest = ".+" if request.url.params.get("recursive", "").lower() == "true" else "[^/]+"
            paths = [path for path in entries if re.fullmatch(re.escape(under and f"{under}/") + rest, path)]
        return reply([{"path": path, "oid": sha(path), **entries[path]} for path in sorted(paths)])

    def info(self, request, repo):
        found = self.repos[repo]
        siblings = [{"rfilename": path} for path in found.files]
        return reply({"id": repo, "sha": found.head, "private": found.private, "siblings": siblings})

    def download(self, request, repo, revision, path):
        commit = self.repos[repo].at(revision)
        if (content := self.repos[repo].commits.get(commit, {}).get(path)) is None:
            return reply({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", "")):
            return reply(content[int(span[1]) : int(span[2]) + 1], 206)
        return reply(content, ETag=f'"{sha(content)}"', X_Repo_Commit=commit)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A fake Hub in this process, with empty caches and no waiting."""
    fake = FakeHub()
    monkeypatch.setenv("HF_TOKEN", "fake")
    for name, value in {
        "huggingface_hub.constants.HF_HUB_CACHE": str(tmp_path / "hub-cache"),
        "huggingface_hub.constants.HF_HUB_DISABLE_XET": True,
        "huggingface_hub.constants.HF_HUB_OFFLINE": False,
        "datasets.config.HF_DATASETS_CACHE": tmp_path / "datasets-cache",
        "datasets.config.HF_HUB_OFFLINE": False,
        "time.sleep": lambda _: None,
    }.items():
        monkeypatch.setattr(name, value)
    set_client_factory(lambda: httpx.Client(transport=httpx.MockTransport(fake)))
    HfFileSystem.clear_instance_cache()
    yield fake
    set_client_factory(default_client_factory)
