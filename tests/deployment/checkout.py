"""Parts of this repository, without what running it has left behind."""

import shutil

from tests.support.site import REPO


def copy_of_repo(folder, *names):
    folder.mkdir(exist_ok=True)
    leftovers = shutil.ignore_patterns("__pycache__", ".state", "databases", "Output")
    for name in names:
        if (REPO / name).is_dir():
            shutil.copytree(REPO / name, folder / name, ignore=leftovers)
        else:
            shutil.copy(REPO / name, folder)
    return folder
