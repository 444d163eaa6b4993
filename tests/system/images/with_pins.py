"""A program: does with pins what its argument, a JSON object, says. Prints the image and its lock."""

import json
import sys

from ebrig.builds import side_by_side
from ebrig.builds.run import Run
from ebrig.core.lock import Pins
from ebrig.core.process import Watch, Watchdog
from ebrig.core.progress import Progress
from ebrig.core.request import BuildRequest
from ebrig.images.locking import locked
from ebrig.images.matching import packages_in
from ebrig.images.selection import options_with_system
from ebrig.jobs import following


def main(easyconfigs, pins, options):
    """With no easyconfigs, it only gets the image."""
    request = BuildRequest(easyconfigs=easyconfigs, options=options_with_system(options), pins=Pins(**pins))
    run, result = Run.without_report(request, "test", Progress()), {}
    with run.using_cache():
        engine = run.resolver.connect()
        if easyconfigs:
            with side_by_side.running({"build": request}) as follower:
                list(following.follow([follower], follower.progress, Watchdog()))
                report = side_by_side.report_of(follower, "build")
            result["report"], image = (
                report.model_dump(mode="json"),
                engine.find_image(report.image.reference),
            )
        else:
            image = run.images.ensure(engine, run.source)
        packages = packages_in(image, engine, run.cache.directory, Watch(len, int))
    lock = locked(run.source, image, packages).model_dump()
    print(json.dumps(result | {"reference": image.reference, "digest": image.digest, "lock": lock}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
