"""temporary"""

from jaxml.columns import frames


def gathered_columns(columns, place):
    return frames.merge([columns])
