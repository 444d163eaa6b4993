"""Reading a site's Dockerfile."""

import io
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dockerfile_parse import DockerfileParser

from ebrig.core.errors import UsageError


@dataclass(frozen=True)
class Instruction:
    name: str
    value: str
    line: int

    def json_words(self) -> list[str] | None:
        """The words of the form `["a", "b"]`, if it has that form."""
        with suppress(ValueError):
            words = json.loads(self.value)
            if isinstance(words, list):
                return list(map(str, words))
        return None

    def words(self) -> list[str]:
        return self.json_words() or self.value.split()


class Dockerfile:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        parser = DockerfileParser(fileobj=io.BytesIO(text.encode()))
        self.instructions = [
            Instruction(each["instruction"], each["value"], each["startline"] + 1)
            for each in parser.structure
            if each["instruction"] != "COMMENT"
        ]
        starts = self.named("FROM")
        if not starts:
            raise UsageError(
                f"The recipe {path} has neither FROM nor Bootstrap:.", "Give a Dockerfile or a definition."
            )
        stages = {each.words()[-1] for each in starts if "AS" in each.value.upper().split()}
        self.bases: list[str] = [image for image in parser.parent_images if image not in {"scratch", *stages}]

    def named(self, *names: str) -> list[Instruction]:
        return [each for each in self.instructions if each.name in names]

    def copied_patterns(self) -> list[str]:
        patterns = []
        for each in self.named("COPY", "ADD"):
            if "--from" not in each.value:
                plain = Instruction(each.name, re.sub(r"^(--\S+\s+)+", "", each.value), each.line)
                patterns += [word for word in plain.words()[:-1] if "://" not in word]
        # What a variable stands for is known only to the engine.
        return ["." if "$" in pattern else pattern for pattern in patterns]

    def check_needs_no_buildkit(self) -> None:
        """Docker's SDK drives the older builder, where a RUN with a here-document runs nothing."""
        for each in self.named("RUN", "COPY", "ADD"):
            if re.search(r"""(^|\s)<<-?["']?[A-Za-z_]""", each.value) or each.value.startswith("--mount"):
                raise UsageError(
                    f"{self.path}, line {each.line}: this {each.name} needs BuildKit.",
                    "ebrig cannot use that: build the image yourself and give it to --image.",
                )
