"""A script that loads a workbook under a memory cap, and prints the size of each sheet.

`Workbook` runs it as a child process, so that a file which exhausts memory ends only the child.
"""

import io
import json
import sys
from contextlib import suppress
from pathlib import Path

TOO_LARGE, DAMAGED, PROTECTED = 70, 71, 72


def main(path: str, memory: int, wanted: list[str]) -> int:
    import python_calamine as calamine

    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError, OSError):  # A lower cap is already in force.
            resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    try:
        try:
            book = calamine.load_workbook(io.BytesIO(Path(path).read_bytes()))
        except calamine.CalamineError:
            # The parser reads bytes whatever the file's ending, but says why it failed only for a path.
            book = calamine.load_workbook(path)
        print("{}", flush=True)  # Tell the parent that the workbook opened, even if a sheet then fails.
        sheets = [one.name for one in book.sheets_metadata if one.typ == calamine.SheetTypeEnum.WorkSheet]
        for name in wanted or sheets:
            last_row, last_column = book.get_sheet_by_name(name, load_merged_cells=False).end or (0, 0)
            print(json.dumps({name: [last_row + 1, last_column + 1]}), flush=True)
    except BaseException as error:  # A panic in the Rust parser does not derive from Exception.
        cause = str(error).partition("\n")[0].lower()
        return TOO_LARGE if "limit exceeded" in cause else PROTECTED if "password" in cause else DAMAGED
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], int(sys.argv[2]), sys.argv[3:]))
