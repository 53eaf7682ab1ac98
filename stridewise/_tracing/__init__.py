"""`sw.compile`. The function is run once on stand-ins, and that run leaves a *replay*, which serves later calls.

A replay is a generated Python function without branches. It reads what the user's function read, gives up if any of
that would have made it go another way, and runs the graph engine's plans with NumPy's steps between them.

| File | Holds |
|---|---|
| `compiled.py` | The object that users call, and its replays. Only it and `einsum.py` are imported with the library |
| `recording.py` | One traced call from start to end, with its results and its changes to arguments |
| `listing.py` | The replay's source |
| `stages.py` | Sizes as formulas, and the plans that compute tensors when their elements are needed |
| `scalars.py`, `arrays.py` | The stand-ins for numbers and for arrays |
| `selections.py` | What an array is while `x[mask]` is put off |
| `scattering.py` | Changes that NumPy makes, such as `x[indices] = values` |
| `outside.py` | Those for everything else that the function reaches: globals, closures, modules and objects |
| `calls.py` | Sends each call to its rule in `graph/numpy_rules/`, or leaves it to NumPy |

Whatever cannot be followed raises `Untraceable`. Nothing outside has changed by then, so the function is simply run as
it is. So it is after any other exception, and the user sees NumPy's own error.
"""
