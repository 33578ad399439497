"""Opens an address for a user who sits at a screen."""

import os
import sys
import threading
import webbrowser


def open_in_browser(url: str) -> threading.Thread:
    """Open it on a thread, since with BROWSER set that lasts until the browser is closed."""
    # Without a display, Python would start a text browser in this terminal.
    has_screen = sys.stdout.isatty() and any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
    opening = threading.Thread(target=webbrowser.open if has_screen else None, args=[url], daemon=True)
    opening.start()
    return opening
