"""The app that the command works on when it is given no other."""

import bide

app = bide.App("bide")
