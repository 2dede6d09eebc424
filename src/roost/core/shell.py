"""Splits a shell command line into simple commands, but only where that can be done with certainty."""

import re

_TOKEN = re.compile(
    r"""
      (?P<harmless> [ \t]+ (?: 2>&1 | [12]?>[ ]?/dev/null ) (?= [ \t\n;|] | && | \Z ) )
    | (?P<separator> && | \|\| | [;|\n] )
    | (?P<plain>
          '[^']*'
        | " (?: [^"\\`$] | \\[^\n] )*+ "
        | \\[^\n]
        | [^'"\\`$;|&<>(){}\#\x00-\x08\x0a-\x1f]
      )
    """,
    re.VERBOSE,
)


def simple_commands(line: str) -> list[str] | None:
    """The commands that `line` runs, or None if it does anything more than list and pipe them.

    More means substitution, expansion of a variable, redirection, grouping, a comment or a background job.
    """
    commands: list[list[str]] = [[]]
    position = 0
    while position < len(line):
        if not (token := _TOKEN.match(line, position)):
            return None
        if token["separator"]:
            commands.append([])
        elif token["plain"]:
            commands[-1].append(token["plain"])
        position = token.end()
    return [command for parts in commands if (command := _joined(parts))]


def _joined(parts: list[str]) -> str:
    """Join tokens, without the blanks at either end. An escaped blank is a token of its own, and stays."""
    filled = [index for index, part in enumerate(parts) if part not in (" ", "\t")]
    return "".join(parts[filled[0] : filled[-1] + 1]) if filled else ""


def last_program(line: str) -> str:
    """Return the program that the last command of `line` starts, or an empty string if that is not certain."""
    words = (simple_commands(line) or [""])[-1].split()
    return next((word for word in words if word != "exec" and "=" not in word), "")
