"""Features built on the rest of the supervisor. Nothing below imports them."""
