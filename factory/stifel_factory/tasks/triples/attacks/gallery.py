"""The attacks, described: for `factory list` and for docs/generators.md."""

from typing import Any

from stifel_factory.core.randomness import key
from stifel_factory.tasks.triples.attacks.catalogue import ALIASES, ATTACKS, TrueTriple, expand

_EXAMPLE_N = 123


def describe_attacks(plugins: bool = True) -> dict[str, dict[str, Any]]:
    described = {}
    for code in expand(ATTACKS if plugins else "all"):
        attack = ATTACKS[code]
        n = max(_EXAMPLE_N, attack.least_n)
        example = attack.apply(TrueTriple(n, key(code) % 2**64)) or ("?",) * 3
        described[code] = {
            "summary": attack.summary,
            "suites": list(attack.suites),
            "aliases": [alias for alias, codes in ALIASES.items() if code in codes],
            "least_n": str(attack.least_n),
            "example": dict(zip("nabc", map(str, (n, *example)), strict=True)),
        }
    return described


def attacks_as_markdown() -> str:
    lines = ["| code | row | also in | from n |", "|---|---|---|---|"]
    for code, metadata in describe_attacks(plugins=False).items():
        names, least = ", ".join(metadata["suites"] + metadata["aliases"]), int(metadata["least_n"])
        lines.append(f"| {code} | {metadata['summary']} | {names} | {least:,} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(attacks_as_markdown())
