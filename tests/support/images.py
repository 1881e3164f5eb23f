"""Image pipelines in many spellings, for tests and benchmarks. Each takes its size from `H`, `W` and `C`."""

from pipeline.language import load_operator, parse_operator


def _clamp(index, extent):
    return f"min(max({index}, 0), {extent} - 1)"


def _mirror(index, extent):
    return f"{extent} - 1 - abs({extent} - 1 - abs({index}))"


def _taps(weights, term):
    """Write out a filter. `term` gives the load for a tap's offset from the centre."""
    return " + ".join(f"{w} * {term(at - len(weights) // 2)}" for at, w in enumerate(weights) if w)


def _window(tensor, weights, edge=_clamp):
    """Write out a filter of the 2-D `tensor` with a square of weights."""
    rows = (
        _taps(row, lambda s, r=r: f"{tensor}[{edge(f'y + {r}', 'H')}, {edge(f'x + {s}', 'W')}]")
        for r, row in enumerate(weights, -(len(weights) // 2))
    )
    return " + ".join(filter(None, rows))


_BINOMIAL = (1, 4, 6, 4, 1)
_SOBEL = ((-1, 0, 1), (-2, 0, 2), (-1, 0, 1))
_SOBEL_DOWN = tuple(zip(*_SOBEL, strict=True))
_BOX = ((1, 1, 1),) * 3
_RGB, _PLANES, _GRAY = ["H", "W", "C"], ["C", "H", "W"], ["H", "W"]
_COORDINATES = """
Sy[p:P] = max((p + 0.5) * H / P - 0.5, 0)
Sx[q:Q] = max((q + 0.5) * W / Q - 0.5, 0)
Top[p:P] = int32(Sy[p])
Left[q:Q] = int32(Sx[q])
Fy[p:P] = float32(Sy[p] - floor(Sy[p]))
Fx[q:Q] = float32(Sx[q] - floor(Sx[q]))
"""

# Each pipeline has its element type, its inputs and its formula.
PIPELINES = {
    "blur_clamped_stages": ("uint8", {"X": _RGB}, f"""
B[y:H, x:W, c:C] = {_taps(_BINOMIAL, lambda s: f"int32(X[y, {_clamp(f'x + {s}', 'W')}, c])")}
Y[y:H, x:W, c:C] = uint8(({_taps(_BINOMIAL, lambda r: f"B[{_clamp(f'y + {r}', 'H')}, x, c]")} + 128) >> 8)
"""),
    "blur_vertical_first": ("uint8", {"X": _RGB}, f"""
B[y:H, x:W, c:C] = {_taps(_BINOMIAL, lambda r: f"int32(X[{_mirror(f'y + {r}', 'H')}, x, c])")}
Y[y:H, x:W, c:C] = uint8(({_taps(_BINOMIAL, lambda s: f"B[y, {_mirror(f'x + {s}', 'W')}, c]")} + 128) // 256)
"""),
    "blur_weights": ("uint8", {"X": _RGB, "K": {"shape": [5], "dtype": "int32", "range": [1, 6]}}, f"""
B[y:H, x:W, c:C] = sum(K[s] * X[y, {_clamp("x + s - 2", "W")}, c] for s in range(5))
Y[y:H, x:W, c:C] = uint8((sum(K[r] * B[{_clamp("y + r - 2", "H")}, x, c] for r in range(5)) + 128) // 256)
"""),
    "blur_planes": ("float32", {"X": _PLANES, "K": [5]}, f"""
P[c:C, y:H + 4, x:W + 4] = X[c, {_mirror("y - 2", "H")}, {_mirror("x - 2", "W")}]
B[c:C, y:H + 4, x:W] = sum(K[s] * P[c, y, x + s] for s in range(5))
Y[c:C, y:H, x:W] = sum(K[r] * B[c, y + r, x] for r in range(5))
"""),
    "filter_zero_padded": ("float32", {"X": _RGB, "K": [3, 3]}, """
P[y:H + 2, x:W + 2, c:C] = X[y - 1, x - 1, c] if 1 <= y <= H and 1 <= x <= W else 0
Y[y:H, x:W, c:C] = sum(K[r, s] * P[y + r, x + s, c] for r in range(3) for s in range(3))
"""),
    "filter_7x7": ("float32", {"X": _GRAY, "K": [7, 7]}, f"""
Y[y:H, x:W] = sum(
    K[r, s] * X[{_clamp("y + r - 3", "H")}, {_clamp("x + s - 3", "W")}] for r in range(7) for s in range(7))
"""),
    "box": ("uint8", {"X": _RGB}, f"""
Y[y:H, x:W, c:C] = uint8((4 + sum(
    int32(X[{_clamp("y + r - 1", "H")}, {_clamp("x + s - 1", "W")}, c])
    for r in range(3) for s in range(3))) // 9)
"""),
    "dilate": ("uint8", {"X": _RGB}, """
Y[y:H, x:W, c:C] = max(
    X[y + r - 1, x + s - 1, c] for r in range(3) for s in range(3) if 1 <= y + r <= H and 1 <= x + s <= W)
"""),
    "sobel": ("uint8", {"X": _GRAY}, f"""
I[y:H, x:W] = int32(X[y, x])
Y[y:H, x:W] = uint8(min(abs({_window("I", _SOBEL)}) + abs({_window("I", _SOBEL_DOWN)}), 255))
"""),
    "unsharp": ("uint8", {"X": _RGB}, f"""
P[y:H + 4, x:W + 4, c:C] = int32(X[{_clamp("y - 2", "H")}, {_clamp("x - 2", "W")}, c])
B[y:H + 4, x:W, c:C] = {_taps(_BINOMIAL, lambda s: f"P[y, x + {s + 2}, c]")}
S[y:H, x:W, c:C] = ({_taps(_BINOMIAL, lambda r: f"B[y + {r + 2}, x, c]")} + 128) // 256
Y[y:H, x:W, c:C] = uint8(min(max(2 * P[y + 2, x + 2, c] - S[y, x, c], 0), 255))
"""),
    "harris": ("float32", {"X": _GRAY}, f"""
Dx[y:H, x:W] = {_window("X", _SOBEL)}
Dy[y:H, x:W] = {_window("X", _SOBEL_DOWN)}
Xx[y:H, x:W] = Dx[y, x] * Dx[y, x]
Xy[y:H, x:W] = Dx[y, x] * Dy[y, x]
Yy[y:H, x:W] = Dy[y, x] * Dy[y, x]
A[y:H, x:W] = {_window("Xx", _BOX)}
B[y:H, x:W] = {_window("Xy", _BOX)}
D[y:H, x:W] = {_window("Yy", _BOX)}
Y[y:H, x:W] = A[y, x] * D[y, x] - B[y, x] ** 2 - 0.04 * (A[y, x] + D[y, x]) ** 2
"""),
    "pyramid_down": ("uint8", {"X": _RGB}, f"""
B[y:H, x:W // 2, c:C] = {_taps(_BINOMIAL, lambda s: f"int32(X[y, {_mirror(f'2 * x + {s}', 'W')}, c])")}
Y[y:H // 2, x:W // 2, c:C] = uint8(
    ({_taps(_BINOMIAL, lambda r: f"B[{_mirror(f'2 * y + {r}', 'H')}, x, c]")} + 128) // 256)
"""),
    "gray": ("uint8", {"X": ["H", "W", 3]}, """
Y[y:H, x:W] = uint8((77 * int32(X[y, x, 0]) + 150 * int32(X[y, x, 1]) + 29 * int32(X[y, x, 2]) + 128) // 256)
"""),
    "resize_rgb": ("uint8", {"X": _RGB}, _COORDINATES + """
Y[p:P, q:Q, c:C] = uint8(0.5 + sum(
    float32(X[min(Top[p] + r, H - 1), min(Left[q] + s, W - 1), c])
    * ((Fy[p] if r else 1 - Fy[p]) * (Fx[q] if s else 1 - Fx[q])) for r in range(2) for s in range(2)))
"""),
    "resize_nearest": ("uint8", {"X": _RGB}, "Y[p:P, q:Q, c:C] = X[p * H // P, q * W // Q, c]"),
    "rotate": ("uint8", {"X": _RGB}, "Y[y:W, x:H, c:C] = X[H - 1 - x, y, c]"),
    "bilateral": ("float32", {"X": _GRAY}, f"""
P[y:H + 2, x:W + 2] = X[{_clamp("y - 1", "H")}, {_clamp("x - 1", "W")}]
E[y:H, x:W, r:3, s:3] = exp(-(P[y + r, x + s] - X[y, x]) ** 2 - 0.5 * float32(abs(r - 1) + abs(s - 1)))
Y[y:H, x:W] = (sum(E[y, x, r, s] * P[y + r, x + s] for r in range(3) for s in range(3))
    / sum(E[y, x, r, s] for r in range(3) for s in range(3)))
"""),
    "remap_rgb": ("float32", {"X": _RGB, "Map": {"shape": ["P", "Q", 2], "range": [0, 1]}}, """
Sx[p:P, q:Q] = min(max(Map[p, q, 0], 0), 1) * (W - 1)
Sy[p:P, q:Q] = min(max(Map[p, q, 1], 0), 1) * (H - 1)
Left[p:P, q:Q] = min(int32(Sx[p, q]), W - 2)
Top[p:P, q:Q] = min(int32(Sy[p, q]), H - 2)
Fx[p:P, q:Q] = Sx[p, q] - float32(Left[p, q])
Fy[p:P, q:Q] = Sy[p, q] - float32(Top[p, q])
Row[r:2, p:P, q:Q, c:C] = (
    (1 - Fx[p, q]) * X[Top[p, q] + r, Left[p, q], c] + Fx[p, q] * X[Top[p, q] + r, Left[p, q] + 1, c])
Y[p:P, q:Q, c:C] = (1 - Fy[p, q]) * Row[0, p, q, c] + Fy[p, q] * Row[1, p, q, c]
"""),
}  # fmt: skip
NAMES = ["blur", "resize_bilinear", "grid_sample", *PIPELINES]


def image_operator(name, dynamic=None, **sizes):
    """Return a pipeline, or a shipped operator, with those of the `sizes` that it uses."""
    if name not in PIPELINES:
        used = load_operator(name).definition["shape"]
        return load_operator(name, shape={x: sizes[x] for x in sizes if x in used}, dynamic=dynamic or {})
    dtype, inputs, compute = PIPELINES[name]
    definition = {"dtype": dtype, "shape": sizes, "inputs": inputs, "compute": compute, "outputs": ["Y"]}
    return parse_operator(definition | {"dynamic": dynamic or {}}, name)
