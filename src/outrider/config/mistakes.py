"""What to change in a file that is not valid TOML."""

import re

KEY = r"\s*[^=]*=\s*"
# The first that matches the faulty line is given.
ADVICE = {
    r"\s*```": "Remove the lines of backticks.",
    r"\s*(//|;)": "A comment starts with #.",
    r"\s*(\{|---|- |[\"\w.-]+\s*:(\s|$))": "Write name = value; this looks like YAML or JSON.",
    r"\s*\[[^\]]*$": "Close the table's name with ].",
    r"[^=]*$": "Each line is name = value, a [table] or a # comment. Lists need commas and a ].",
    r".*[\u201c\u201d\u201e\u2018\u2019]": 'Use straight quotes: ".',
    rf'{KEY}".*\\': "Put a path with backslashes in single quotes, or use /.",
    rf"{KEY}\{{.*:": "Write a table as {size = 8}, or put JSON in single quotes.",
    r".*[\s=,\[](True|False|TRUE|FALSE)\b": "Write true and false in lower case.",
    rf"{KEY}(None|null|nil)\b": 'Write "none", in quotes.',
    rf"{KEY}($|#)": "Give it a value, or remove the line.",
    rf"{KEY}\(": "Write a list as [64, 64].",
    rf"{KEY}[+-]?[\d.]+([, '.\xa0\u202f]\d\d\d|,)": (
        "Write a number as 500000 or 0.5, without separators, and a list as [64, 64]."
    ),
    r".*[\s=,\[+-](0\d|\.\d|\d+\.(?!\d))": "Write numbers as 24, 0.5 and 5.0, and 1024 for 1,024.",
    r".*\u2212": "Write a minus as -.",
    rf"""{KEY}("[^"]*|'[^']*)$""": "Close the quotes.",
    rf"{KEY}\[": "A list has commas between its items, quotes around text, and a closing ].",
}


def advise(text: str, error: str) -> str:
    """A sentence for what tomllib says of `text`."""
    if re.match("Cannot (overwrite|declare|mutate|redefine)|Duplicate", error):
        return "That name is given twice. Keep one."
    if not (place := re.search(r"at line (\d+)", error)):
        return "Close every quote and bracket."
    line = text.split("\n")[int(place[1]) - 1][:200]
    for pattern, advice in ADVICE.items():
        if re.match(pattern, line):
            return advice
    if bare := re.match(r"""\s*\S+\s*=\s*([^"'\s{#][^#=]*)(#|$)""", line):
        return f'Values such as "{bare[1].strip()}" need quotes.'
    return "Each line is one name = value, with no space in the name and nothing after the value."
