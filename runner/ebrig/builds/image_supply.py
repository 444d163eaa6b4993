"""The images of a run. Each is at hand, pulled from a remote cache, or built."""

import re
from dataclasses import dataclass, field

from ebrig.builds.monitor import Monitor
from ebrig.builds.remote.images import ImageTransfer, describe
from ebrig.cache.remote.remotes import RemoteCaches
from ebrig.cache.remote.statement import REFERENCE, ImageDescription
from ebrig.core.container import Image
from ebrig.core.log import Log
from ebrig.core.process import Watch
from ebrig.core.request import BuildRequest
from ebrig.core.run_directory import RunDirectory
from ebrig.core.settings import cache_directory
from ebrig.engines import Engine
from ebrig.images import commands as images
from ebrig.images.matching import Matcher
from ebrig.images.pinned import Pinned
from ebrig.images.source import ImageSource


@dataclass(frozen=True)
class ImageSupply:
    source: ImageSource  # of the run's own image, from which the others are derived
    remotes: RemoteCaches
    request: BuildRequest
    directory: RunDirectory
    monitor: Monitor
    in_use: dict[str, ImageDescription] = field(default_factory=dict)  # those that can travel, by digest

    def ensure(self, engine: Engine, source: ImageSource, at_hand: Image | None = None) -> Image:
        name, options, theirs = source.remote_name(), self.request.options, self.request.theirs
        progress, watchdog = self.monitor.progress, self.monitor.watchdog
        with Log(self.directory.log("image"), images.proxy_secrets(options), progress.log) as log:
            cache, watch = cache_directory(options), Watch(log.write, watchdog.check)
            matcher = Matcher(source, engine, cache, watch) if isinstance(source, Pinned) else None
            if matcher and not at_hand:
                at_hand = matcher.held()
            if name and not at_hand and not options.own_image:
                transfer = ImageTransfer(self.remotes, engine, cache, watch)
                at_hand = transfer.pull(name, theirs.image_id if theirs else None, progress, matcher)
                self.monitor.warn(self.remotes.pull_faults.new_findings())
            image = at_hand or images.ensure(engine, source, options, log, progress, watchdog)
        # An image that was loaded from a file may bear any name.
        if name and re.fullmatch(REFERENCE, image.reference):
            self.in_use[image.digest] = describe(name, image, source.pins)
        return image
