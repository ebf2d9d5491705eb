"""One file a command: parse, call the library, print.

Commands import the library inside their bodies, so that `factory --help` loads none of it.
"""
