"""Damaged copies of a good sample."""

import random
import re

PIECES = [
    *b'0 -1 1e999 null true "" [] {} [[ * / - , : $ = .. \\u0000 \\ud800 \0 \xff'.split(),
    *(b"", b"\n", b" ", b"9" * 30, b"x" * 300, "²٣é".encode()),
]


def mutations(sample, count=1500):
    """Seeded: a byte changed, a stretch cut or doubled, or a word swapped for something awkward."""
    chance, words = random.Random(sample), [match.span() for match in re.finditer(rb'"[^"]*"|\w+', sample)]
    for _ in range(count):
        start = chance.randrange(len(sample))
        start, end = chance.choice([(start, start + chance.randint(0, 4)), chance.choice(words), chance.choice(words)])
        other = sample[slice(*chance.choice(words))]
        yield (
            sample[:start]
            + chance.choice([*PIECES, other, other, chance.randbytes(1), sample[start:end] * 2])
            + sample[end:]
        )
