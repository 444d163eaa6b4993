"""How the layers below the console say what is happening."""

from ebrig.model.report import Build, Finding


class Progress:
    """Shows nothing; the console's subclasses do."""

    def phase(self, description: str) -> None:
        """Something other than a build has started, such as making the image."""

    def build_started(self, easyconfig: str, position: int, total: int) -> None:
        """The build at `position`, counted from 1, has started."""

    def step_started(self, step: str) -> None:
        """The current build has reached one of EasyBuild's steps."""

    def build_finished(self, build: Build, position: int, total: int) -> None:
        """A build has its verdict, whether or not it was started."""

    def warning(self, finding: Finding) -> None:
        """Something worth knowing before the long wait. The report has it too."""

    def log(self, lines: bytes) -> None:
        """Whole lines from the log that is being written."""
