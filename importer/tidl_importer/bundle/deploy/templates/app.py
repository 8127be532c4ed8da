"""Runs the model on pictures, a video or a camera. `tidl deploy` keeps your edits to this."""

import argparse
import json
import signal
import sys
import time
from pathlib import Path

from tidl_runtime.folder import RunError
from tidl_runtime.media import Drawings, read_frames
from tidl_runtime.model import Model
from tidl_runtime.selftest import selftest

HERE = Path(__file__).resolve().parent


def run(options: argparse.Namespace) -> None:
    with Model(HERE) as model, Drawings(options.draw or HERE) as drawings:
        count, started = 0, time.monotonic()
        for frame, answer in model.answers(read_frames(options.inputs, model.pixel_max)):
            # Your own code goes here. `frame.picture` is the BGR picture that `answer` is about.
            if options.json:
                print(json.dumps({"frame": frame.name, **answer.to_json()}), flush=True)
            else:
                print(frame.name, *answer.lines(), sep="\n  ", flush=True)
            if options.draw:
                drawings.save(frame, answer.draw(frame.picture))
            count += 1
        rate = count / (time.monotonic() - started)
        print(f"{count} frame(s), {rate:.1f} a second", file=sys.stderr)


def main() -> int:
    parser = argparse.ArgumentParser(description="Run the deployed model.")
    parser.add_argument("inputs", nargs="*", help="pictures, folders, videos, or a camera's number")
    parser.add_argument("--draw", metavar="DIR", help="save each frame with its answer drawn on it")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each frame")
    parser.add_argument("--selftest", action="store_true", help="check the board's results")
    options = parser.parse_args()
    if bool(options.inputs) == options.selftest:
        parser.error("give either some inputs or --selftest")
    # Stop as on Ctrl-C, since a process that is killed outright leaks the cores' memory.
    for stop in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)
    try:
        if options.selftest:
            return 0 if selftest(HERE) else 1
        run(options)
    except (RunError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
