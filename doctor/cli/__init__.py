"""The command line. Each command is the `command` of the module of its name, imported on use."""

import gc
import importlib
import signal
import sys

import click

from gpudoctor.cli import signals, streams
from gpudoctor.core.errors import InputError, NotRecorded
from gpudoctor.core.report import BROKEN
from gpudoctor.core.version import __version__
from gpudoctor.core.wording import printable, suggestion

COMMANDS = (
    "check", "fix", "plan", "env", "explain", "libs", "bench", "tune", "batch", "snapshot", "diff", "fleet",
    "init", "completion",
)  # fmt: skip


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        command.short_help = (command.help or "").partition("\n\n")[0]  # Else click cuts it off.
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if not (args[0] in COMMANDS or args[0].startswith("-") or ctx.resilient_parsing):
            ctx.fail(f"no command is called {args[0]!r}{suggestion(args[0], COMMANDS)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (InputError, NotRecorded) as error:
            raise streams.BadInput("\n".join(map(printable, str(error).split("\n")))) from None
        except OSError as error:
            if error.filename is None:
                raise
            raise streams.BadInput(printable(f"cannot use {error.filename}: {error.strerror}")) from None
        except KeyboardInterrupt:
            raise click.exceptions.Exit(128 + signal.SIGINT) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gpudoctor")
def cli() -> None:
    """Finds the root cause of a broken NVIDIA GPU set-up, and writes the fix.

    \b
    Example:
      gpudoctor check
    """


@signals.handled()
def main() -> None:
    streams.prepare()
    # A command is short, and its probes' threads mostly wait: collect seldom, and switch often.
    gc.set_threshold(100_000)
    sys.setswitchinterval(0.001)
    try:
        # On Windows click would expand %NAME%, $NAME and * in any argument. Only `fleet` takes many files.
        cli(prog_name="gpudoctor", windows_expand_args=sys.argv[1:2] == ["fleet"])
    except Exception:
        # Python's own status would be 1, which a gate reads as a verdict on the machine.
        sys.excepthook(*sys.exc_info())
        sys.exit(BROKEN)
    finally:
        gc.freeze()
