"""Running the steps of a GitHub workflow in clones, with stand-ins for its expressions and actions."""

import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

from tests.support.projects import Project


@dataclass
class Event:
    name: str
    secrets: dict
    head: str = "site/software"

    def evaluate(self, text):
        github = SimpleNamespace(
            event_name=self.name, repository="site/software", actor="actor", head=self.head
        )
        # GitHub itself gives a fork no secrets. Here it gets them, so that the workflow must withhold them.
        names = {
            "github": github,
            "secrets": SimpleNamespace(**self.secrets),
            "vars": SimpleNamespace(EBRIG_PACKAGE=""),
        }

        def value(match):
            python = match[1].replace("&&", "and").replace("||", "or")
            return str(eval(python.replace("event.pull_request.head.repo.full_name", "head"), names))

        return re.sub(r"\$\{\{ (.*?) \}\}", value, str(text))


@dataclass
class Runner:
    project: Project
    event: Event
    folder: Path
    variables: dict = field(default_factory=dict)  # these beat the workflow's
    printed: str = ""

    def run(self, name, job):
        """Returns whether the job passed."""
        clone, temporary, has_passed = self.folder / name, self.folder / f"{name}-temporary", True
        temporary.mkdir(parents=True)
        own = {"RUNNER_TEMP": str(temporary), "GITHUB_STEP_SUMMARY": str(self.folder / f"{name}.md")}
        for step in (step for step in job["steps"] if has_passed or step.get("if") == "always()"):
            self.project.rig.give(self.folder)
            if "uses" in step:
                self._act(step["uses"].partition("@")[0].removeprefix("actions/"), step["with"], clone)
                continue
            given = {key: self.event.evaluate(value) for key, value in step.get("env", {}).items()}
            script = self.event.evaluate(step["run"])
            result = self.project.rig.run(
                "bash", "-e", "-c", script, cwd=clone, env=own | given | self.variables
            )
            self.printed += result.stdout + result.stderr
            has_passed &= result.code == 0
        return has_passed

    def _act(self, action, given, clone):
        artifacts = self.folder / "artifacts"
        if action == "checkout":
            assert self.project.rig.run("git", "clone", self.project.folder, clone).code == 0
        elif action == "download-artifact":
            for artifact in artifacts.glob(given["pattern"]):
                shutil.copytree(artifact, clone / given["path"], dirs_exist_ok=True)
        else:
            patterns = given["path"].splitlines()
            root = clone / patterns[0].partition("/")[0]
            for path in (path for pattern in patterns for path in clone.glob(pattern)):
                (copy := artifacts / given["name"] / path.relative_to(root)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                if path.is_dir():  # as the action does, it follows links
                    shutil.copytree(path, copy, ignore_dangling_symlinks=True)
                else:
                    shutil.copy(path, copy)
