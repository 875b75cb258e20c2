"""A script that loads a workbook from its input under a memory cap, and prints the size of each sheet.

`Workbook` runs it as a child process, so that a file which exhausts memory ends only the child.
"""

import io
import json
import sys
from contextlib import suppress

TOO_LARGE, DAMAGED = 70, 71


def main(memory: int, wanted: list[str]) -> int:
    import python_calamine as calamine

    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError, OSError):  # A lower cap is already in force.
            resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    try:
        book = calamine.load_workbook(io.BytesIO(sys.stdin.buffer.read()))
        print("{}", flush=True)  # Tell the parent that the workbook opened, even if a sheet then fails.
        sheets = [one.name for one in book.sheets_metadata if one.typ == calamine.SheetTypeEnum.WorkSheet]
        for name in wanted or sheets:
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            last_row, last_column = sheet.end or (0, 0)
            rows = sheet.iter_rows() if sheet.start else ()
            text = sum(len(cell) for row in rows for cell in row if type(cell) is str)
            print(json.dumps({name: [last_row + 1, last_column + 1, text]}), flush=True)
    except BaseException as error:  # A panic in the Rust parser does not derive from Exception.
        cause = str(error).partition("\n")[0].lower()
        return TOO_LARGE if "limit exceeded" in cause else DAMAGED
    return 0


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), sys.argv[2:]))
