"""Keeps these modules out of a program's tracebacks."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import TracebackType


def hide_own_frames(error: BaseException, name: str) -> None:
    """Starts the traceback at the code called `name`, and removes the frames of these modules."""
    frames: list[TracebackType] = []
    entry = error.__traceback__
    while entry:
        file = entry.tb_frame.f_code.co_filename
        if (frames or file == name) and not file.startswith("<_pitchin"):
            frames.append(entry)
        entry = entry.tb_next
    error.__traceback__ = None
    for entry in reversed(frames):
        entry.tb_next = error.__traceback__
        error.__traceback__ = entry
    earlier = error.__cause__ or error.__context__
    if isinstance(earlier, KeyboardInterrupt) and earlier is not error:
        hide_own_frames(earlier, name)
