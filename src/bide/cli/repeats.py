"""Refusing an option that takes one value and is given two, where Click would silently keep the last."""

from collections import Counter

import click


def refuse_repeats(parent: click.Context | None, name: str | None, command: click.Command, words: list[str]) -> None:
    ctx = click.Context(command, parent, name, resilient_parsing=True)
    _, rest, given = command.make_parser(ctx).parse_args(list(words))
    for option, times in Counter(given).items():
        if times > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            raise click.UsageError(f"{option.opts[0]} is given {times} times, and takes one value: keep one", ctx)
    if isinstance(command, click.Group) and rest and (inner := command.get_command(ctx, rest[0])):
        refuse_repeats(ctx, rest[0], inner, rest[1:])
