"""`stridewise schema`."""

import io
import sys
from argparse import Namespace

from .._schema import page, run_file, schema
from .console import PASSED, Console


def main(options: Namespace, console: Console) -> int:
    console.as_json = not options.markdown
    if options.markdown:
        if isinstance(sys.stdout, io.TextIOWrapper):  # the page is the same file whatever the system's code page
            sys.stdout.reconfigure(encoding="utf-8", newline="\n")
        console.say(*page.page(schema()).splitlines())
    else:
        console.document(run_file.json_schema() if options.run_file else schema())
    return PASSED
