"""A script that loads a workbook from standard input under a memory cap, and prints one sheet's size."""

import sys
from contextlib import suppress


def main(memory: int, wanted: str) -> None:
    import fastexcel

    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError, OSError):  # A lower cap is already in force.
            resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    # The parent meets the same error, safely, and explains it.
    with suppress(fastexcel.FastExcelError):
        reader = fastexcel.read_excel(sys.stdin.buffer.read())
        for name in reader.sheet_names:
            if not wanted or name.strip().casefold() == wanted.strip().casefold():
                sheet = reader.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
                if wanted or sheet.visible == "visible":
                    sys.stdout.buffer.write(f"{sheet.total_height} {sheet.width} {name}".encode())
                    return


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
