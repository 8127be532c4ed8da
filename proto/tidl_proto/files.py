"""Reading whole files, within stated limits."""

from pathlib import Path

from tidl_proto.errors import InputError

MAX_MODEL_BYTES = 1 << 30
MAX_TEXT_BYTES = 4 << 20
MAX_LIST_BYTES = 256 << 20


def read_bytes(path: Path, limit: int = MAX_MODEL_BYTES) -> bytes:
    """A file's contents, refusing what a failed download leaves behind."""
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise InputError(path, "is not a file", "give the path of the file itself")
        if size > limit:
            raise InputError(
                path,
                f"is {size:,} bytes, and the limit for this kind of file is {limit:,}",
                "check that it is the right file",
            )
        data = path.read_bytes()
    except OSError as error:
        raise unreadable(path, error) from None
    start = data[:256].lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        raise InputError(
            path, "is a Git LFS pointer, not the file itself", "run `git lfs pull` in its checkout"
        )
    if start.startswith((b"<!doctype html", b"<html")):
        raise InputError(
            path, "is a web page, not the file itself", "download it again from its raw link"
        )
    return data


def unreadable(path: Path, error: OSError) -> InputError:
    return InputError(
        path,
        f"cannot be read: {error.strerror or error}",
        f"check the path; it was looked for at {path.absolute()}",
    )


def read_text(path: Path, limit: int = MAX_TEXT_BYTES) -> str:
    """A UTF-8 text file, with every kind of line end as a newline."""
    text = read_bytes(path, limit).decode("utf-8-sig", errors="surrogateescape")
    if "\0" in text:
        raise InputError(
            path,
            "is binary or UTF-16, where UTF-8 text is expected",
            "if it is the right file, save it as UTF-8; a net.bin is for `tidl viewer`, and raw"
            " labels need the extension .y or .bin",
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")


def typed_path(text: str) -> Path:
    """A path as someone typed it, perhaps on Windows."""
    path = Path(text.replace("\\", "/"))
    return path.expanduser() if path.parts[:1] == ("~",) else path
