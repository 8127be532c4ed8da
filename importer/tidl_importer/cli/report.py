"""tidl report"""

from argparse import Namespace

from tidl_importer.api.reporting import write_report
from tidl_importer.cli import terminal


def run(options: Namespace) -> bool:
    result = write_report(
        options.source, options.output, dict(options.set), options.params, terminal.progress
    )
    if options.json:
        terminal.print_json(result.to_json())
    else:
        terminal.say(f"Written: {result.file}")
        if not result.ok:
            terminal.say("The binaries do not match the float model; the page says where.", "bad")
    return result.ok
