"""A script that loads a workbook under a memory cap, and prints one sheet's size."""

import sys
from contextlib import suppress
from pathlib import Path

TOO_LARGE, DAMAGED, PROTECTED = 70, 71, 72


def main(path: str, wanted: str, memory: int) -> int:
    import fastexcel

    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(ValueError, OSError):  # A lower cap is already in force.
            resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    try:
        try:
            reader = fastexcel.read_excel(Path(path).read_bytes())
        except fastexcel.FastExcelError:
            # Bytes are read whatever the file is called, but only a path gets an error that says why.
            reader = fastexcel.read_excel(path)
        for name in reader.sheet_names:
            if not wanted or name.strip().casefold() == wanted.strip().casefold():
                sheet = reader.load_sheet(name, header_row=None, skip_rows=0, dtypes="string")
                if wanted or sheet.visible == "visible":
                    sys.stdout.buffer.write(f"{sheet.total_height} {sheet.width} {name}".encode())
                    break
    except BaseException as error:  # A Rust panic is no Exception.
        cause = str(error).partition("\n")[0].lower()
        return TOO_LARGE if "limit exceeded" in cause else PROTECTED if "password" in cause else DAMAGED
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2], int(sys.argv[3])))
