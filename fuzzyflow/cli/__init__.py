"""The command line, with one module per command.

`app` imports every command module, so each must import numpy and the engine lazily. The docstring
of a command function is its help text.
"""
