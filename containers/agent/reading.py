"""Reading a small file that may be absent, such as one in /proc or /sys."""


def read_or_empty(path):
    # type: (str) -> str
    try:
        with open(path, "rb") as file:
            content = file.read()
    except (IOError, OSError):
        return ""
    return content if isinstance(content, str) else content.decode("utf-8", "replace")
