"""The table of commands. Each is a plain function, whose signature and docstring Typer reads."""

import dotenv
import typer

from data_engine_dagster.cli import (
    board,
    closing,
    deciding,
    init,
    inspect,
    looking_back,
    pruning,
    run,
    showing,
    status,
)

app = typer.Typer(
    help="Run and inspect the flows of the project in this folder.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback()
def _start() -> None:
    dotenv.load_dotenv(".env", override=True)  # Dagster's own commands read this file too.


app.command()(run.run)
app.command()(status.status)
app.command()(board.board)
app.command("list")(showing.list_flows)
app.command()(showing.show)
app.command()(showing.preview)
app.command()(inspect.inspect)
app.command()(init.init)

app.command()(looking_back.history)
app.command()(looking_back.diff)
app.command()(looking_back.export)

app.command()(closing.close)
app.command()(closing.reopen)
app.command()(closing.approve)
app.command()(closing.reject)

app.command()(deciding.restore)
app.command()(deciding.forget)
app.command()(deciding.rename)
app.command()(deciding.adopt)
app.command()(pruning.prune)
