"""The commands. Anything heavy is imported only after the arguments have been read."""

import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any

from sidernipype.cli.parser import apply_parser, main_parser
from sidernipype.config.options import flag
from sidernipype.utils.errors import UsageError, UserError


def main(argv: Sequence[str] | None = None) -> int:
    return _guarded(lambda: _decode(**vars(main_parser().parse_args(argv))))


def apply(argv: Sequence[str] | None = None) -> int:
    return _guarded(lambda: _apply(**vars(apply_parser().parse_args(argv))))


def _guarded(command: Callable[[], None]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may not know every character
        sys.stdout.reconfigure(errors="backslashreplace")
    # A scheduler stops a job with SIGTERM, which then ends it as Ctrl-C does.
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        command()
    except UserError as error:
        print(f"sidernipype: error: {error}", file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        print("sidernipype: stopped.", file=sys.stderr)
        return 130
    finally:
        signal.signal(signal.SIGTERM, earlier)
    return 0


def _decode(input: str, output_dir: str, level: str, **options: Any) -> None:
    os.environ.update(NIPYPE_NO_ET="1", NO_ET="1")  # Nipype would look for updates.
    # Collecting garbage among the libraries' many objects would take long.
    gc.set_threshold(100_000)
    from sidernipype.cli.progress import shown_progress
    from sidernipype.cli.terminal import summary
    from sidernipype.workflows.run import run_level

    with shown_progress() as show:
        results = run_level(input, output_dir, level, options, show)
    print(
        results
        if isinstance(results, str)
        else f"{summary(results.scores)}\n\nReport: {results.report}"
    )


def _apply(
    model: str, maps: list[str], center: bool, output_dir: str | None, **options: Any
) -> None:
    if output_dir is not None:
        if len(maps) > 1:
            raise UsageError("A score needs labels. Give one table of the maps, or a dataset.")
        _decode(maps[0], output_dir, "group", weights=model, adapt=center or None, **options)
        return
    if options:
        raise UsageError(f"{flag(next(iter(options)))} is for scoring a model. Add --output-dir.")

    from sidernipype.datasets.tables import to_tsv
    from sidernipype.images.applying import apply_model

    print(to_tsv(apply_model(model, maps, center=center)).decode(), end="")
